"""Evaluates a history by the documented guarantees. It imports nothing from cronwatch.

Each module names its bounds, and counts every use of an exemption under that exemption's name.
"""

from tests.simulation.oracle.availability import Availability
from tests.simulation.oracle.causes import check_causes
from tests.simulation.oracle.duplicates import check_messages, check_stored_runs
from tests.simulation.oracle.evaluation import Evaluation
from tests.simulation.oracle.obligations import check_obligations


def evaluate_history(history):
    evaluation, availability = Evaluation(), Availability(history)
    evaluation.counts.update(("fault", fault.kind) for fault in history.faults)
    for time, description in history.side_effects:
        evaluation.add_violation("harm", time, description)
    for check in (check_obligations, check_causes, check_messages, check_stored_runs):
        check(history, availability, evaluation)
    return evaluation
