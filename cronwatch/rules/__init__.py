"""Pure functions that apply events and elapsed time to a job's state.

A rule mutates the `JobState` that it is given, and appends alerts and slot gaps to a `RuleContext`.
It does no I/O and reads no clock. Times are Unix seconds: `at` is when something happened, and
`now` is when the rule is evaluated, which may be much later. Events may arrive in any order.

A slot is one scheduled fire time. It is required if the lack of a run would be a miss. A run covers
the slots up to its start or its own slot, whichever is later.
"""
