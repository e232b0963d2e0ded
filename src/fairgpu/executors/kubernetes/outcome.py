"""Read from an attempt's pods how it ended."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fairgpu.executors.base import Launch
from fairgpu.executors.job_setup import stop_signal
from fairgpu.executors.kubernetes import blame
from fairgpu.executors.kubernetes.api import ApiError
from fairgpu.executors.kubernetes.manifest import ABORTED, FINISHED, NOTICE
from fairgpu.executors.kubernetes.pods import Pod
from fairgpu.executors.local.supervision.records import KILLED_AFTER_GRACE, NEVER_STARTED
from fairgpu.units import format_size

CANNOT_START = 125  # As with `docker run`, the container never started, and trying again would not help.

_EVENTS = ("noticed", "killed", "exited", "unstarted")  # entry.sh writes these to the termination log.
_BAD_IMAGE = ("ErrImageNeverPull", "InvalidImageName")
_BAD_CONFIG = "CreateContainerConfigError"
# The kubelet's next try may succeed. Pods that start together race to make the folders that their subPaths share.
_PASSING = re.compile("timed out|failed to (create|prepare) subPath")
_PULLING = ("ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable")
_NOT_CREATED = ("CreateContainerError", "RunContainerError")
# The registry has answered that there is no such image for us. The kubelet retries any other error, which may pass.
_NO_SUCH_IMAGE = re.compile(
    r": not found|manifest unknown|name unknown|does not exist|no match for platform|no image found|no such host"
    r"|access denied|denied:|unauthorized|no basic auth|403 Forbidden",
    re.IGNORECASE,
)
_WHILE_DOWNLOADING = re.compile(r"failed to (copy|extract)|(reading|writing|copying) blob")
# These refusals are about the cluster and would hit any job, so the job is tried again later.
_TEMPORARY = re.compile(
    r"exceeded quota|status unknown for quota|cannot create resource|being terminated|service account"
    r"|RuntimeClass \S+ not found"
)


class Outcome(NamedTuple):
    exit_code: int | None  # None means that the attempt was lost.
    message: str | None = None


def refusal(error: ApiError) -> Outcome | None:
    """The outcome if Kubernetes will never accept this pod."""
    if error.code in (400, 403, 413, 422) and not _TEMPORARY.search(str(error)):
        return Outcome(CANNOT_START, f"Kubernetes refused its pod: {str(error)[:1000]}")
    return None


def is_stuck(pod: Pod) -> bool:
    return pod.waiting[0] in (*_BAD_IMAGE, _BAD_CONFIG, *_PULLING, *_NOT_CREATED)


def cannot_start(pod: Pod) -> Outcome | None:
    """The outcome if it is of no use to wait while the kubelet tries again."""
    reason, message = pod.waiting
    if reason in _NOT_CREATED and blame.is_the_nodes(message):
        return _not_started(pod, message)
    if pod.waits_for_other:  # That is the administrator's to mend, and must not fail every job meanwhile.
        return None
    if reason in _NOT_CREATED and blame.is_the_jobs(message):
        return _not_started(pod, message)
    if reason == _BAD_CONFIG and not _PASSING.search(message):
        return Outcome(CANNOT_START, f"Its container cannot be set up: {message}")
    is_absent = reason in _PULLING and _NO_SUCH_IMAGE.search(message) and not _WHILE_DOWNLOADING.search(message)
    if reason in _BAD_IMAGE or is_absent:
        return Outcome(CANNOT_START, f"Its image cannot be pulled; check --image. {reason}: {message}")
    return None


def against_node(pod: Pod, given_up: bool) -> str | None:
    """Why the pod did not start, if its node may be the cause. With `given_up`, nobody waits for it any longer."""
    reason, message = pod.waiting
    if pod.start_error is not None:
        why = pod.start_error or "StartError"
    elif pod.disruption and pod.disruption.startswith("UnexpectedAdmissionError"):
        why = pod.disruption
    elif given_up and reason in _NOT_CREATED:
        why = message
    elif given_up and reason == "ContainerCreating":  # Only an Event would say more, such as that the sandbox failed.
        why = f"pod {pod.name} never got its sandbox, its volumes or its image"
    else:
        return None
    return None if pod.started or blame.is_the_jobs(why) else why


def _not_started(pod: Pod, message: str) -> Outcome:
    if not blame.is_the_jobs(message):
        return Outcome(None, f"Its node {pod.node} could not start its container: {message}")
    advice = "an image needs /bin/sh" if "/bin/sh" in message else "check --image and --memory"
    return Outcome(CANNOT_START, f"Its container cannot start; {advice}. {message}")


def was_interrupted(pod: Pod) -> bool:
    """Whether something ended the pod's command before it exited by itself."""
    return not pod.exit or not pod.exit.lines or pod.exit.lines[0] != "exited"


def was_noticed(pod: Pod) -> bool:
    return NOTICE in pod.annotations and ABORTED not in pod.annotations and was_interrupted(pod)


def outcome_of_rank(pod: Pod, launch: Launch) -> Outcome:
    """The outcome of a pod that is over."""
    if NOTICE not in pod.annotations and was_interrupted(pod) and (taken := ended_by_others(pod)):
        return taken
    stopped = NOTICE in pod.annotations and was_interrupted(pod)
    if stopped and ABORTED in pod.annotations:
        return Outcome(None, f"It was stopped because {pod.annotations[NOTICE]}.")
    if not pod.exit or "unstarted" in pod.exit.lines:
        if stopped:
            return stopped_before_start(launch)
        if pod.start_error:
            return Outcome(None, f"An init container could not start on {pod.node}: {pod.start_error}")
        return Outcome(None, f"Its pod on {pod.node} failed, and Kubernetes does not say why.")
    code, reason, lines, _ = pod.exit
    if reason == "StartError":
        return _not_started(pod, " ".join(lines))
    if reason == "OOMKilled" and code:
        limit = f"its {format_size(launch.memory)}" if launch.memory else "the node's"
        return Outcome(code, f"It ran out of memory, of which /dev/shm is a part: raise --memory above {limit}.")
    if reason == "Unknown":
        return Outcome(None, f"Its container on {pod.node} vanished, as happens when a node restarts.")
    if stopped and "killed" in lines:
        return Outcome(code, KILLED_AFTER_GRACE.format(launch.grace))
    return Outcome(code, " ".join(line for line in lines if line not in _EVENTS) or None)


def ended_by_others(pod: Pod) -> Outcome | None:
    """The outcome if Kubernetes or a person ended this pod, and not fairgpu."""
    if pod.disruption:
        return Outcome(
            None, f"Kubernetes {'ended' if pod.started else 'rejected'} its pod on {pod.node}. {pod.disruption}"
        )
    is_deleted = pod.deleted and FINISHED not in pod.annotations
    if is_deleted or (pod.exit and pod.exit.lines[:1] in (["noticed"], ["unstarted"])):
        return Outcome(None, f"Someone else deleted its pod {pod.name}.")
    return None


def stopped_before_start(launch: Launch) -> Outcome:
    return Outcome(128 + stop_signal(launch), NEVER_STARTED)


def outcome_of_gang(ranks: Sequence[tuple[Outcome, Pod | None]]) -> Outcome:
    """The outcome of the rank that caused the end, since its peers then crash or are stopped too."""

    def guilt(rank: int) -> tuple[int, float]:
        """A lost rank sorts first, then one that failed, one that fairgpu aborted, and one that succeeded."""
        outcome, pod = ranks[rank]
        at = pod.exit.at if pod and pod.exit else 0
        if outcome.exit_code == 0:
            return 3, at
        if pod and ABORTED in pod.annotations and was_interrupted(pod):
            return 2, at
        return int(outcome.exit_code is not None), at

    rank = min(range(len(ranks)), key=guilt)
    code, message = ranks[rank][0]
    if len(ranks) == 1 or code == 0:
        return Outcome(code, message)
    return Outcome(code, f"Rank {rank}: {message or f'It exited with status {code}.'}")
