"""Read from a workload's pods why its gang cannot go on, and how its attempt ended. There is no I/O here."""

from typing import NamedTuple

from fairgpu.core.model import Outcome, State
from fairgpu.executors.base import AttemptId, Ended
from fairgpu.executors.kubernetes.workloads.model import Workload
from fairgpu.executors.kubernetes.workloads.seat import Seat


class Failure(NamedTuple):
    """The executor's own reason to stop a gang."""

    message: str
    outcome: Outcome = Outcome.LOST
    exit_code: int | None = None
    may_recur: bool = False  # Starting again at once would likely go the same way.


def broken(seat: Seat, is_running: bool) -> Failure | None:
    """Why this pod takes its gang with it. Once a gang runs, its owner decides what follows a pod's own end."""
    name = seat.member.name
    if seat.lost:
        return Failure(seat.lost)
    if is_running:
        return None
    if seat.rejected:
        why = seat.member.pod.disruption or "it does not say why"
        return Failure(f"The kubelet on {seat.node} rejected its pod {name}: {why}", may_recur=True)
    if seat.leaving and seat.member.phase != "Succeeded":
        return Failure(f"Its pod {name} was deleted before all had started", Outcome.REQUEUED)
    if seat.member.phase == "Failed" and not seat.started:
        return Failure(f"An init container of its pod {name} failed", Outcome.FAILED, seat.exit_code)
    return None


def ending(id: AttemptId, seats: list[Seat], workload: Workload | None, failure: Failure | None, asked: bool) -> Ended:
    """The end of an attempt whose pods are all over. `asked` says that the controller told it to stop."""
    fate, requeue = (workload.fate, workload.requeue) if workload else (State.CANCELLED, False)
    # A stop that an earlier server began may have left no pod to read.
    is_untouched = workload and not requeue and workload.waiting
    has_vanished = not seats and not is_untouched and fate in (None, State.CANCELLED)
    is_stopped = any(seat.stopped for seat in seats) or (asked and has_vanished)
    outcome, exit_code, message = _verdict(seats)
    if failure:
        outcome, exit_code, message = failure.outcome, failure.exit_code, f"{failure.message}."
    if is_stopped and not requeue:
        fate = State.PREEMPTED if asked and not failure and not any(seat.lost for seat in seats) else State.FAILED
        message = f"{message if failure else 'It was stopped.'} Nothing makes its pods again as the same job."
    elif fate is State.SUCCEEDED and not failure:
        outcome, exit_code, message = Outcome.COMPLETED, 0, None
    elif fate is State.CANCELLED:
        outcome, message = Outcome.CANCELLED, None
    elif fate is State.FAILED and outcome is not Outcome.LOST:
        outcome = Outcome.FAILED
    elif is_stopped and not failure:
        message = None
    return Ended(id, exit_code, asked and is_stopped, message, outcome=outcome, fate=fate or State.QUEUED)


def _verdict(seats: list[Seat]) -> tuple[Outcome, int | None, str | None]:
    """The pod that ended first is to blame, since its peers then crash or are deleted."""
    for seat in sorted(seats, key=lambda seat: seat.ended_at or 0):
        name, pod = seat.member.name, seat.member.pod
        if pod.disruption and not seat.stopped:
            return Outcome.LOST, None, f"Kubernetes ended its pod {name}. {pod.disruption}"
        if seat.stopped or seat.interrupted or (seat.leaving and not pod.over):
            return Outcome.REQUEUED, seat.exit_code, f"Its pod {name} was deleted."
        if seat.exit_code is None:
            return Outcome.LOST, None, f"Its pod {name} failed, and Kubernetes does not say why."
        if seat.exit_code:
            return Outcome.FAILED, seat.exit_code, f"Its pod {name} exited with status {seat.exit_code}."
    return (Outcome.COMPLETED, 0, None) if seats else (Outcome.LOST, None, "Its pods no longer exist.")
