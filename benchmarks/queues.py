"""Worker overhead: the time per no-op task with a watch, relative to the time without one."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.tables import format_result, print_heading, print_row
from tests.support.servers import Redis

# Pairs of a warm-up task count and a measured task count.
TASK_COUNTS = {
    "celery": (3_000, 4_000),
    "rq": (200, 300),
    "rq_simple": (600, 1_000),
    "dramatiq": (4_000, 6_000),
}
ROUND_COUNT = 5
# Forking a larger process is slower. The mode "imported" isolates that cost.
_EXTRA_MODES = {"celery": ["peer"], "rq": ["imported"]}
_CHILD_MODES = ("unwatched", "children")


def collect_marks(python, queue, mode, warm_up_count, count):
    """Return the numbers of each mark that `queue_worker.py` prints."""
    with Redis() as redis, tempfile.TemporaryDirectory() as directory:
        script = Path(__file__).with_name("queue_worker.py")
        process = subprocess.run(
            [python, "-P", script, queue, redis.url, mode, str(warm_up_count), str(count)],
            cwd=directory,
            env=os.environ | {"CRONWATCH_DIR": directory, "C_FORCE_ROOT": "1"},
            capture_output=True,
            text=True,
            start_new_session=True,
        )
    marks = re.findall(r"mark (.+)", process.stdout)
    if len(marks) != (1 if mode == "sends" else 2):
        sys.exit(process.stderr)
    return [list(map(float, mark.split())) for mark in marks]


def measure_seconds_per_task(python, queue, mode):
    """Return the elapsed time, the CPU time, and the CPU time outside cronwatch's own threads."""
    warm_up_count, count = (300, 500) if mode == "peer" else TASK_COUNTS[queue]
    marks = collect_marks(python, queue, mode, warm_up_count, count)
    elapsed, cpu, background_cpu = (
        (end - start) / count for start, end in zip(*marks, strict=True)
    )
    return elapsed, cpu, cpu - background_cpu


def print_descendant_report(filters):
    """What tracking adds, in CPU time, to a worker that has a watch."""
    print_heading(
        *("Queue", "A send", "Tracking adds"),
        *("A no-op task", "Tracking adds", "With shipping and checks"),
    )
    for queue, counts in TASK_COUNTS.items():
        if not all(text in f"children {queue}" for text in filters):
            continue
        [[send, tracked_send]] = collect_marks(sys.executable, queue, "sends", 0, 5 * counts[1])
        rounds = [
            [measure_seconds_per_task(sys.executable, queue, mode) for mode in _CHILD_MODES]
            for _ in range(ROUND_COUNT)
        ]
        (_, total, task), (_, tracked_total, tracked_task) = (
            map(min, zip(*results, strict=True)) for results in zip(*rounds, strict=True)
        )
        print_row(
            *(queue, format_result(send), f"{(tracked_send - send) * 1e6:+.1f} us"),
            *(format_result(task), f"{tracked_task / task - 1:+.1%}"),
            f"{tracked_total / total - 1:+.1%}",
        )


def print_report(peer_python, filters):
    print_heading("Queue", "Bare, a task", "Watched", "Unwatched", "Only imported", "Peer, watched")
    for queue in TASK_COUNTS:
        if not all(text in f"queues {queue}" for text in filters):
            continue
        modes = ["bare", "watched", "unwatched", *_EXTRA_MODES.get(queue, ())]
        rounds = [
            {
                mode: measure_seconds_per_task(
                    peer_python if mode == "peer" else sys.executable, queue, mode
                )[0]
                for mode in modes
            }
            for _ in range(ROUND_COUNT)
        ]
        best = {mode: min(results[mode] for results in rounds) for mode in modes}
        overheads = (
            f"{best[mode] / best['bare'] - 1:+.1%}" if mode in best else ""
            for mode in ("watched", "unwatched", "imported", "peer")
        )
        print_row(queue, format_result(best["bare"]), *overheads)
