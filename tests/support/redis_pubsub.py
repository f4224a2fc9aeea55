"""Importing this shortens redis-py's pub/sub poll.

A stopping RQ worker can join its pub/sub thread just after that has begun a poll of 60 s.
"""

from redis.client import PubSub

_run_in_thread = PubSub.run_in_thread
PubSub.run_in_thread = lambda self, **options: _run_in_thread(self, **options | {"sleep_time": 0.5})
