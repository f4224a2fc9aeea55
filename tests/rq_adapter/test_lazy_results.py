"""RQ awaits a job's coroutine, but does not iterate its generator."""

from redis import Redis
from rq import Queue, SimpleWorker

from cronwatch_rq import Watch


def test_unstarted_generator_fails_the_run(realtime_client, redis):
    # Standard library functions, because RQ imports a job's function by name.
    expected = {"os.walk": (["failed"], ["failed"]), "asyncio.sleep": (["ok"], [])}
    Watch(realtime_client, jobs={name: {} for name in expected}).attach()
    queue = Queue(connection=Redis.from_url(redis.url))
    for name in expected:
        queue.enqueue(name, 0, result_ttl=0)
    SimpleWorker([queue], connection=queue.connection).work(burst=True)
    realtime_client.wait_for_outcomes(expected)
    assert "nothing will iterate" in realtime_client.runs("os.walk")[0].error
