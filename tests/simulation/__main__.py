"""Runs a range of seeds on every core. Exits with 1 if one fails or the range proves too little."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import groupby

from tests.simulation.report import (
    list_absent_kinds,
    list_excessive_exemptions,
    run_seed,
    run_seed_on_server,
)

# A shorter range need not have every kind of fault and alert.
_MIN_REPRESENTATIVE_SEEDS = 200


def parse_seeds(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main():
    parser = argparse.ArgumentParser(prog="make simulate ARGS=", description=__doc__)
    parser.add_argument(
        "seeds", nargs="?", type=parse_seeds, default="0-239", help="N or FIRST-LAST"
    )
    parser.add_argument("--trace", action="store_true", help="print the trace of every seed")
    parser.add_argument(
        "--postgres", metavar="URL", help="a server on which each seed creates and drops a database"
    )
    parser.add_argument("--processes", type=int, help="default: one for each core")
    arguments = parser.parse_args()
    run = partial(run_seed_on_server, arguments.postgres) if arguments.postgres else run_seed
    counts, failed_seeds = Counter(), []
    with ProcessPoolExecutor(arguments.processes) as executor:
        for result in executor.map(run, arguments.seeds):
            counts += result.counts
            if arguments.trace or (result.violations and not failed_seeds):
                print(result.format_trace())
            for violation in result.violations:
                print(f"seed {result.seed}: {violation}", flush=True)
            failed_seeds += [result.seed] * bool(result.violations)
    for category, items in groupby(sorted(counts.items()), lambda item: item[0][0]):
        print(f"{category}: {'; '.join(f'{name} {count}' for (_, name), count in items)}")
    problems = []
    if len(arguments.seeds) >= _MIN_REPRESENTATIVE_SEEDS:
        problems = list_absent_kinds(counts) + list_excessive_exemptions(counts)
    print(
        *problems,
        f"{len(failed_seeds)} of {len(arguments.seeds)} seeds failed: {failed_seeds}",
        sep="\n",
    )
    return bool(failed_seeds or problems)


if __name__ == "__main__":
    sys.exit(main())
