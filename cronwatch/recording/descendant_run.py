"""What `current()` returns in a descendant that is not a run of a watched job."""

from functools import lru_cache
from typing import Any

from cronwatch.recording import stacks
from cronwatch.recording.descendants import DescendantRecorder
from cronwatch.recording.recorder import Recorder
from cronwatch.recording.run import ActiveRun
from cronwatch.recording.run_data import RunData
from cronwatch.recording.run_options import RunOptions


@lru_cache
def _get_options(timeout: float, capture_print: bool) -> RunOptions:
    return RunOptions(timeout, capture_print=capture_print)


class _BufferedData(RunData):
    def record_progress(self, **fields: Any) -> None:
        pass


class DescendantRun(ActiveRun):
    """`job` is the root's. Output is stored only with a failure, and metrics and steps never."""

    _writes_run_events = False
    _data_type = _BufferedData

    def __init__(self, recorder: Recorder, descendant: DescendantRecorder) -> None:
        root = descendant.lineage.root
        super().__init__(recorder, root.job, _get_options(root.timeout, root.capture_print))
        self.descendant = descendant

    def flush_progress(self, now: float, get_frames: stacks.GetFrames) -> None:
        pass
