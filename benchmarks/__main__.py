"""Usage: python -m benchmarks PEER_PYTHON [FILTER ...]

A measure runs if each FILTER is a substring of its table, store type, name or arguments.
"""

import compileall
import os
import random
import sys

from benchmarks import queues
from benchmarks.runner import ROOT, BenchmarkRunner
from benchmarks.tables import format_ratio, format_result, print_heading, print_row

ALL_STORES, SQLITE_ONLY = ("SQLite", "Postgres"), ("SQLite",)

# Each plan is a pair of the store types to run on, and the steps that share one store.
PEER_PLANS = [
    (ALL_STORES, [("runs:tight_loop",)]),
    (ALL_STORES, [("runs:after_idle",)]),
    (ALL_STORES, [("runs:one_per_second",)]),
    (ALL_STORES, [("runs:four_processes",)]),
    (ALL_STORES, [("runs:script", "30 2 * * *")]),
    (SQLITE_ONLY, [("runs:script", "*/15 6-20 * * *")]),
    (ALL_STORES, [("checks:healthy", 10_000)]),
    (ALL_STORES, [("checks:overdue", 1_000)]),
    (SQLITE_ONLY, [("checks:alert_delay",)]),
    *(
        (
            SQLITE_ONLY,
            [(f"watching:{scheduler}", count, label) for label in ("first start", "restart")],
        )
        for scheduler, count in (("apscheduler", 100), ("apscheduler", 1_000), ("celery", 1_000))
    ),
    *((SQLITE_ONLY, [("watching:apscheduler_runs", count)]) for count in (100, 1_000)),
    (SQLITE_ONLY, [("watching:worker_start", 100)]),
    (ALL_STORES, [("pages:board_and_api", 1_000)]),
]
STANDALONE_PLANS = [
    (ALL_STORES, [("checks:healthy", 100_000)]),
    (SQLITE_ONLY, [("checks:grouped_alert_delay",)]),
    (ALL_STORES, [("overhead:idle", 100)]),
    *((SQLITE_ONLY, [("overhead:polling", count)]) for count in (1_000, 5_000)),
    (SQLITE_ONLY, [("overhead:memory_growth",)]),
    (SQLITE_ONLY, [("overhead:faults",)]),
    *((ALL_STORES, [("sizes:retention", 1_000, runs_per_job)]) for runs_per_job in (100, 1_000)),
    (SQLITE_ONLY, [("sizes:drain",)]),
    *((SQLITE_ONLY, [("stuck:many_runs", count)]) for count in (1_000, 4_000)),
    *((ALL_STORES, [("descendants:fan_out", count)]) for count in (10_000, 100_000)),
]
# Pairs of a job count and the runs per job.
SIZES = [(1_000, 10), (10_000, 100)]


def main(peer_python, *filters):
    def select_plans(table, plans):
        expanded_plans = (
            (store_type, steps) for store_types, steps in plans for store_type in store_types
        )
        return [
            plan for plan in expanded_plans if all(text in f"{table} {plan}" for text in filters)
        ]

    for package in ROOT.glob("cronwatch*"):  # as pip has done for the peer
        compileall.compile_dir(package, quiet=1)
    seed, peer_python = random.randrange(10**6), os.path.abspath(peer_python)
    print(f"Seed {seed}")
    with BenchmarkRunner(peer_python, seed) as runner:
        print_heading("Measure", "Store", "cronwatch", "Peer", "Ratio")
        for store_type, steps in select_plans("peer", PEER_PLANS):
            results, peer_results = (
                runner.run_steps(implementation, store_type, steps)
                for implementation in ("Project", "Peer")
            )
            for name, result in results.items():
                print_row(
                    name,
                    store_type,
                    format_result(result),
                    format_result(peer_results[name]),
                    format_ratio(result, peer_results[name]),
                )
        print_heading("Measure", "Store", "cronwatch")
        for store_type, steps in select_plans("alone", STANDALONE_PLANS):
            for name, result in runner.run_steps("Project", store_type, steps).items():
                print_row(name, store_type, format_result(result))
        for store_type, _ in select_plans("scale", [(ALL_STORES, "pages_and_commands")]):
            print_heading(
                store_type,
                *(
                    f"{job_count:,} jobs, {job_count * runs_per_job:,} runs"
                    for job_count, runs_per_job in SIZES
                ),
            )
            results_by_size = [
                runner.run_steps("Project", store_type, [("sizes:pages_and_commands", *size)])
                for size in SIZES
            ]
            for name in results_by_size[0]:
                print_row(name, *(format_result(results[name]) for results in results_by_size))
    queues.print_report(peer_python, filters)
    queues.print_descendant_report(filters)


if __name__ == "__main__":
    main(*sys.argv[1:])
