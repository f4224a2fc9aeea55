"""Shipping a run's child tasks. The time for each, and the memory, should not grow with `count`."""

import resource
import tempfile
import time
import uuid
from contextlib import suppress

from cronwatch.adapter import prepare_send
from tests.adapters.custom_watch import attach_watch

_QUEUE = "custom:default"
_TASKS_PER_FAILURE = 50


def _run_fan_out(implementation, runs, count):
    """A file stands for the broker, so that the messages take no memory."""
    with tempfile.TemporaryFile("w+") as broker:
        with implementation.cw.job("root").run():
            for _ in range(count):
                message = prepare_send("render", _QUEUE, str(uuid.uuid4()))
                print(message.id, message.header, file=broker)
                message.record_send()
        implementation.flush()
        broker.seek(0)
        for index, line in enumerate(broker):
            message_id, header = line.rstrip().split(" ", 1)
            attempt = runs.resolve_descendant(None, header, "render", message_id)
            with suppress(OSError), runs.create_run(attempt):
                if index % _TASKS_PER_FAILURE == 0:
                    raise OSError("the disk is full")
    implementation.flush()


def _get_usage():
    """Return the CPU time of the background threads, and the peak memory in MB."""
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1_024 / 1e6
    return time.process_time() - time.thread_time(), peak_megabytes


def fan_out(implementation, seed, count):
    link = attach_watch(implementation.create_client(), check=False).link
    link.worker_started(lambda: [_QUEUE])
    _run_fan_out(implementation, link.runs, 100)
    start_cpu, start_megabytes = _get_usage()
    _run_fan_out(implementation, link.runs, count)
    end_cpu, end_megabytes = _get_usage()
    children = implementation.cw.runs("root")[0].children
    assert (children.sent, children.failed, children.pending) == (
        count,
        count // _TASKS_PER_FAILURE,
        0,
    )
    label = f"Shipping a run with {count:,} child tasks"
    return {
        f"{label}: CPU for each": (end_cpu - start_cpu) / count,
        f"{label}: added peak memory": (end_megabytes - start_megabytes, "MB"),
    }
