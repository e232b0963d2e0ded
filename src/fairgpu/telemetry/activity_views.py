"""Activity as the API shows it."""

from collections.abc import Iterable

from fairgpu import wire
from fairgpu.store.activity import IDLE, SIGNALS, Activity, Sum, added, work_in
from fairgpu.units import HOUR


def view(activities: Iterable[Activity | None]) -> wire.Activity | None:
    sums = added(activity.sums for activity in activities if activity)
    if not sums:
        return None
    signals = {name: sums.get(name, Sum()) for name in SIGNALS}
    return wire.Activity(
        signals={name: amount.mean for name, amount in signals.items()},
        measured_gpu_hours=max(amount.gpu_time for amount in signals.values()) / HOUR,
        idle_gpu_hours=sums[IDLE].total / HOUR if IDLE in sums else None,
        progress={
            unit: wire.Progress(done=work.total, per_gpu_hour=work.mean and work.mean * HOUR)
            for unit, work in work_in(sums).items()
        },
    )
