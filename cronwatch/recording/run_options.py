"""The options that the job's process applies, not the rules: `expect`, the guards and capture."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from cronwatch.options import Expectation, ResolvedOptions, parse_failure_log_level


class RunOptions(NamedTuple):
    timeout: float = ResolvedOptions().timeout
    expect: Expectation | None = None
    once: bool = False
    overlap: bool = True
    handoff: bool | None = None
    capture_print: bool = False
    track_children: bool = True
    failure_log_level: int | None = None

    @property
    def is_guarded(self) -> bool:
        return self.once or not self.overlap


def build_run_options(options: ResolvedOptions, raw_options: Mapping[str, Any]) -> RunOptions:
    return RunOptions(
        options.timeout,
        raw_options.get("expect"),
        options.once,
        options.overlap,
        options.handoff,
        bool(raw_options.get("capture_print")),
        options.track_children,
        parse_failure_log_level(raw_options.get("failure_log_level")),
    )


def matches_expectation(expect: Expectation, text: str) -> bool:
    if isinstance(expect, str):
        return expect in text
    return bool(expect.search(text) if isinstance(expect, re.Pattern) else expect(text))


def describe_unmet_expectation(expect: Expectation) -> str:
    if isinstance(expect, str | re.Pattern):
        return f"its output lacks what was expected: {getattr(expect, 'pattern', expect)}"
    return f"its output was rejected by {getattr(expect, '__name__', 'its expect function')}"


class Claim(NamedTuple):
    """A slot, computed alike by every replica, and the owner whose attempts at it may run."""

    slot: float
    owner: str


class Guards(Protocol):
    """Each method blocks on the store, and raises `CronwatchError` if the store is unreachable."""

    def claim_slot(self, job: str, claim: Claim) -> bool: ...

    def acquire_lock(self, job: str, run: str) -> bool: ...

    def release_lock(self, job: str, run: str) -> None: ...
