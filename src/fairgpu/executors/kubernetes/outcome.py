"""Read from an attempt's pods how it ended."""

import re
import signal
from collections.abc import Sequence
from typing import NamedTuple

from fairgpu.executors.base import Launch
from fairgpu.executors.kubernetes.api import ApiError
from fairgpu.executors.kubernetes.manifest import ABORTED, NOTICE
from fairgpu.executors.kubernetes.pods import Pod
from fairgpu.units import format_size

CANNOT_START = 125  # as with `docker run`: the container was never started, and trying again would not help
NEVER_STARTED = "It was stopped before it started."
PULL_PATIENCE = 30  # seconds: three tries by the kubelet

_WORDS = ("noticed", "killed", "exited", "unstarted")  # from entry.sh
_BAD_IMAGE = ("ErrImageNeverPull", "InvalidImageName")
_BAD_CONFIG = "CreateContainerConfigError"
_PULLING = ("ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable")
# Refusals that are about the cluster, and would hit any job.
_PASSING = re.compile(
    r"exceeded quota|status unknown for quota|cannot create resource|being terminated|service account"
)


class Outcome(NamedTuple):
    exit_code: int | None  # None: lost
    message: str | None = None


def refusal(error: ApiError) -> Outcome | None:
    """The outcome if Kubernetes will never accept this pod."""
    if error.code in (400, 403, 413, 422) and not _PASSING.search(str(error)):
        return Outcome(CANNOT_START, f"Kubernetes refused its pod: {str(error)[:1000]}")
    return None


def is_stuck(pod: Pod) -> bool:
    return pod.waiting[0] in (*_BAD_IMAGE, _BAD_CONFIG, *_PULLING)


def cannot_start(pod: Pod, stuck_for: float) -> Outcome | None:
    reason, message = pod.waiting
    if reason == _BAD_CONFIG and "timed out" not in message:
        return Outcome(CANNOT_START, f"Its container cannot be set up: {message}")
    if reason in _BAD_IMAGE or (reason in _PULLING and stuck_for >= PULL_PATIENCE):
        return Outcome(CANNOT_START, f"Its image cannot be pulled; check --image. {reason}: {message}")
    return None


def was_interrupted(pod: Pod) -> bool:
    """Its command did not come to its own end."""
    return not pod.exit or not pod.exit.lines or pod.exit.lines[0] != "exited"


def was_noticed(pod: Pod) -> bool:
    return NOTICE in pod.orders and ABORTED not in pod.orders and was_interrupted(pod)


def outcome_of_rank(pod: Pod, launch: Launch) -> Outcome:
    """For a pod that is over."""
    if NOTICE not in pod.orders and was_interrupted(pod) and (taken := taken_away(pod)):
        return taken
    stopped = NOTICE in pod.orders and was_interrupted(pod)
    if stopped and ABORTED in pod.orders:
        return Outcome(None, f"It was stopped because {pod.orders[NOTICE]}.")
    if not pod.exit or "unstarted" in pod.exit.lines:
        if stopped:
            return stopped_before_start(launch)
        return Outcome(None, f"Its pod on {pod.node} failed, and Kubernetes does not say why.")
    code, reason, lines, _ = pod.exit
    if reason == "StartError":
        return Outcome(CANNOT_START, f"Its container cannot start; an image needs /bin/sh. {' '.join(lines)}")
    if reason == "OOMKilled" and code:
        limit = f"its {format_size(launch.memory)}" if launch.memory else "the node's"
        return Outcome(code, f"It ran out of memory, of which /dev/shm is a part: raise --memory above {limit}.")
    if reason == "Unknown":
        return Outcome(None, f"Its container on {pod.node} vanished, as happens when a node restarts.")
    if stopped and "killed" in lines:
        return Outcome(code, f"Killed: it was still running at the end of its grace of {launch.grace:g} s.")
    return Outcome(code, " ".join(line for line in lines if line not in _WORDS) or None)


def taken_away(pod: Pod) -> Outcome | None:
    """The outcome if it was not we who ended this pod."""
    if pod.disruption:
        return Outcome(
            None, f"Kubernetes {'ended' if pod.started else 'rejected'} its pod on {pod.node}. {pod.disruption}"
        )
    if pod.deleted or (pod.exit and pod.exit.lines[:1] in (["noticed"], ["unstarted"])):
        return Outcome(None, f"Someone else deleted its pod {pod.name}.")
    return None


def stopped_before_start(launch: Launch) -> Outcome:
    return Outcome(128 + signal.Signals[f"SIG{launch.payload.signal}"], NEVER_STARTED)


def outcome_of_gang(ranks: Sequence[tuple[Outcome, Pod | None]]) -> Outcome:
    """The first cause, not its echoes: when one rank is lost, its peers crash or are stopped."""

    def blame(rank: int) -> tuple[int, float]:
        """The least is to blame: a lost rank, then one that failed, one that we aborted, and one that succeeded."""
        outcome, pod = ranks[rank]
        at = pod.exit.at if pod and pod.exit else 0
        if outcome.exit_code == 0:
            return 3, at
        if pod and ABORTED in pod.orders and was_interrupted(pod):
            return 2, at
        return int(outcome.exit_code is not None), at

    rank = min(range(len(ranks)), key=blame)
    code, message = ranks[rank][0]
    if len(ranks) == 1 or code == 0:
        return Outcome(code, message)
    return Outcome(code, f"Rank {rank}: {message or f'It exited with status {code}.'}")
