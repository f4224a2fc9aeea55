"""RQ adapter, for rq.cron and rq-scheduler.

Call `Watch(cw).attach()` in a module that every scheduler and worker process imports.
"""

from cronwatch.adapter import require_package

require_package("rq")

from cronwatch_rq.spawn import SpawnWorker  # noqa: E402
from cronwatch_rq.watch import Watch, check  # noqa: E402

__all__ = ["SpawnWorker", "Watch", "check"]
