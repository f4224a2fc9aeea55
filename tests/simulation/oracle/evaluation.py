"""The result of evaluating one history."""

from collections import Counter
from dataclasses import dataclass, field

from tests.simulation.history import format_time


@dataclass
class Evaluation:
    """`counts` is keyed by pairs: a category, such as "fault" or "exempt alert", and a name."""

    violations: list[str] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)

    def add_violation(self, invariant, time, description):
        self.violations.append(f"{format_time(time)} VIOLATION ({invariant}): {description}")
