"""Injects each planned fault. Each function runs on its own thread of the controller."""

import shutil
from functools import partial

from sqlalchemy import create_engine, inspect

_CORRUPT_ROW = "UPDATE cronwatch_jobs SET state = substr(state, 1, 40) WHERE name = '{}'"


def inject_fault(world, fault):
    world.kernel.sleep_until(fault.start)
    _INJECTORS.get(fault.kind, _begin_faults)(world, fault)


def _begin_faults(world, fault):
    """Enough for the faults that `World` applies at each transaction or send."""
    for target in fault.targets:
        world.begin_fault(fault.kind, target, fault.duration, fault.value)


def kill_and_restart(world, fault, process):
    def restart():
        world.kernel.sleep(fault.duration)
        if not world.list_processes(service=service.name):
            world.start_process(service)

    service = world.services.get(process.name.partition(".")[0])
    if service is not None and world.records[process].is_long_lived:
        world.kernel.spawn(world.controller, restart)
    world.begin_fault(fault.kind, process.name, 0)
    world.kill_process(process)


def _freeze_process(world, duration, process):
    def thaw():
        world.kernel.sleep(duration)
        world.kernel.thaw(process)

    world.begin_fault("freeze", process.name, duration)
    process.freeze_count += 1
    world.kernel.spawn(world.controller, thaw)


def _kill(world, fault):
    for process in world.list_processes(service=fault.targets[0]):
        kill_and_restart(world, fault, process)


def _kill_after_commit(world, fault):
    """The process dies as a run of its job is stored, before it can advance its cursor."""
    [service] = fault.targets
    periods = [job.period for job in world.scenario.jobs if job.runner == service]
    if periods:
        world.kernel.sleep(-world.kernel.now % periods[0] + 0.02)
    world.commit_hooks[service] = partial(kill_and_restart, world, fault)


def _freeze(world, fault):
    for process in world.list_processes(service=fault.targets[0]):
        _freeze_process(world, fault.duration, process)


def _interrupt_send(world, fault):
    """The next message on the channel is delivered, but its sender does not learn that in time."""

    def interrupt(process):
        if fault.kind == "kill_in_send":
            kill_and_restart(world, fault, process)
        elif fault.kind == "freeze_in_send":
            world.begin_fault(fault.kind, channel, 0)
            _freeze_process(world, fault.duration, process)
        else:
            world.begin_fault(fault.kind, channel, 0)
            world.kernel.suspend()

    [channel] = fault.targets
    world.send_hooks[channel] = interrupt


def _pause_hosts(world, fault):
    """The monotonic clock runs on in a pause, as in a container, and stops in a suspension."""
    _begin_faults(world, fault)
    processes = [process for host in fault.targets for process in world.list_processes(host=host)]
    for process in processes:
        process.freeze_count += 1
    world.kernel.sleep(fault.duration)
    for name in fault.targets if fault.kind == "suspend" else ():
        if not world.find_fault(name, "suspend"):
            world.hosts[name].monotonic_offset -= fault.duration
    for process in processes:
        world.kernel.thaw(process)


def _discard_disk(world, fault):
    _begin_faults(world, fault)
    [host] = fault.targets
    for process in world.list_processes(host=host):
        kill_and_restart(world, fault._replace(kind="kill"), process)
    shutil.rmtree(world.directory / host, ignore_errors=True)


def _jump_clocks(world, fault):
    _begin_faults(world, fault)
    for name in fault.targets:
        world.hosts[name].clock_offset += fault.value
    world.kernel.sleep(fault.duration)
    for name in fault.targets:
        world.hosts[name].clock_offset -= fault.value


def _deploy(world, fault):
    """Replace the scheduler with one that lacks the jobs in `targets`."""

    def start_new():
        world.kernel.sleep(max(0, fault.value))
        world.removed_job_names.update(fault.targets)
        world.start_process(world.services["scheduler"])

    world.begin_fault("deploy", ", ".join(fault.targets) or "no job", 0, fault.value)
    old_processes = world.list_processes(service="scheduler")
    world.kernel.spawn(world.controller, start_new)
    world.kernel.sleep(max(0, -fault.value))
    for process in old_processes:
        world.kernel.spawn(process, world.exit_process)


def _start_second_scheduler(world, fault):
    _begin_faults(world, fault)
    service = world.services["scheduler"]._replace(name="replica", host=fault.targets[0])
    process = world.start_process(service)
    world.kernel.sleep(fault.duration)
    world.kernel.spawn(process, world.exit_process)


def _execute(world, build_statements):
    """Return the number of rows that the statements changed."""
    engine = create_engine(world.store_url)
    with engine.begin() as connection:
        tables = [
            name for name in inspect(connection).get_table_names() if name.startswith("cronwatch_")
        ]
        row_counts = [
            connection.exec_driver_sql(each).rowcount for each in build_statements(tables)
        ]
    engine.dispose()
    return sum(row_counts)


def _corrupt_row(world, fault):
    if _execute(world, lambda _: [_CORRUPT_ROW.format(fault.targets[0])]):
        _begin_faults(world, fault)


def _restore_backup(world, fault):
    prefix = f"backup{round(fault.start * 100)}_"
    _execute(
        world,
        lambda tables: [f"CREATE TABLE {prefix}{name} AS SELECT * FROM {name}" for name in tables],
    )
    world.kernel.sleep(fault.duration)
    world.begin_fault("restore", "store", 0, fault.start)
    statements = ("DELETE FROM {0}", "INSERT INTO {0} SELECT * FROM {1}{0}")
    _execute(
        world, lambda tables: [each.format(name, prefix) for name in tables for each in statements]
    )


_INJECTORS = {
    "kill": _kill,
    "kill_after_commit": _kill_after_commit,
    "freeze": _freeze,
    "kill_in_send": _interrupt_send,
    "freeze_in_send": _interrupt_send,
    "hung_send": _interrupt_send,
    "pause": _pause_hosts,
    "suspend": _pause_hosts,
    "discarded_disk": _discard_disk,
    "clock_jump": _jump_clocks,
    "deploy": _deploy,
    "second_scheduler": _start_second_scheduler,
    "corrupt_row": _corrupt_row,
    "restore": _restore_backup,
}
