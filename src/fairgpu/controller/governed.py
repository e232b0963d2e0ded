"""The partitions that the server was told to govern. They change rarely, so only the database and the engine know."""

from fairgpu.executors.base import Executor
from fairgpu.state.callers import Caller
from fairgpu.store.records import Writes
from fairgpu.store.schema import server
from fairgpu.store.store import Store

_STORE = server.update()


def set_governed(store: Store, writes: Writes, caller: Caller, partition: str, governed: bool) -> None:
    """This must be the last change of its step, since it starts from what is committed."""
    caller.must_be_admin("govern a partition" if governed else "release a partition")
    before = set(store.governed())
    if governed != (partition in before):
        writes.add([(_STORE, [{"governed": sorted(before ^ {partition})}])])
        writes.note("partition governed" if governed else "partition released", partition=partition, by=caller.name)


def instruct(store: Store, executor: Executor) -> None:
    if executor.engine:
        executor.engine.govern(store.governed())
