"""Puts a job into words: its state, its attempts, how it saves, and what it did with its GPUs."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fairgpu.cli.text import between, clock, duration
from fairgpu.units import SECOND, amount, count, describe_saves, format_size

if TYPE_CHECKING:
    from fairgpu.wire import Activity, Attempt, ExpectedStart, Job, Progress, Tasks


def label(job: Job) -> str:
    return str(job["id"]) if job["array_id"] is None else f"{job['array_id']}_{job['array_index']}"


def title(job: Job) -> str:
    return f"{'Array' if job['tasks'] else 'Job'} {label(job)}"


def counts(tasks: Tasks) -> str:
    return ", ".join(f"{number:,} {state}" for state, number in tasks["counts"].items() if number)


def now(job: Job) -> str:
    return f"{title(job)} is {job['state']}: {status(job)}"


def dry_run_result(job: Job) -> str:
    """Say what would become of a job, given the reply to a dry run."""
    subject, start = "Its first task" if job["tasks"] else "It", job["expected_start"]
    if job["state"] == "cancelled":
        return f"{subject} would be cancelled at once: {job['reason']}."
    if start and between(job["submitted"], start["at"]) <= 0:
        return f"{subject} would start now in pool {job['pool']}" + (f": {job['reason']}." if job["reason"] else ".")
    return f"{subject} would wait in pool {job['pool']}: {status(job)}."


def status(job: Job) -> str:
    """Say why the job waits, how long it is still protected, or why it ended."""
    if job["tasks"] and job["state"] == "running":
        return counts(job["tasks"])
    if job["state"] in ("starting", "running"):
        return job["reason"] or protection(job)
    if start := job["expected_start"]:
        return before_the_start(job, start) + clock(start["at"])
    return job["reason"] if job["reason"] and job["reason"] != job["state"] else ""


def before_the_start(job: Job, start: ExpectedStart) -> str:
    """A waiting job's status, up to the time at which it should start."""
    return f"{(job['reason'] or 'waiting').rstrip('.')}; starts {_certainty(start)}"


def protection(job: Job) -> str:
    if job.get("watched"):
        return "only watched: fairgpu does not stop it"
    if not job["gpus"]:
        return "stopped only for its CPUs or memory"
    if not job["funded"]:
        return "spare: yields to funded work"
    if job["state"] == "starting":
        return f"protected for {duration(job['min_runtime'])} once it runs"
    if job["protection_left"]:
        return f"protected for {duration(job['protection_left'])} more"
    if job["waited_for"]:
        return "protection over, but preemption is delayed until it saves or finishes"
    return "protection over: may be preempted"


def expected(start: ExpectedStart) -> str:
    return _certainty(start) + clock(start["at"])


def _certainty(start: ExpectedStart) -> str:
    return "by " if start["firm"] else "~"


def size(job: Job) -> str:
    gpus = count(job["gpus"], "GPU")
    return gpus if job["nodes"] == 1 else f"{job['nodes']} nodes x {gpus}"


def place(attempt: Attempt) -> str:
    """Name the attempt's nodes and GPUs, like `h100-3[0,1] h100-4[0,1]`."""
    return " ".join(
        f"{s['node']}[{','.join(map(str, s['gpus']))}]" if s["gpus"] else s["node"] for s in attempt["slots"]
    )


def run_time(attempt: Attempt) -> float:
    return between(attempt["start"], attempt["end"])


def remark(attempt: Attempt) -> str:
    """Give the details of an attempt's outcome, or an empty string."""
    parts = [attempt["message"]]
    if attempt["displaced_by"] is not None:
        parts.append(f"made room for job {attempt['displaced_by_label']}")
    if attempt["lost"]:
        parts.append(f"lost {duration(attempt['lost'])} of work")
    if attempt["outcome"] == "failed" and attempt["exit_code"] is not None:
        parts.append(f"exit status {attempt['exit_code']}")
    return "; ".join(part for part in parts if part)


def requeued(job: Job, attempt: Attempt) -> str:
    verb = "failed" if attempt["outcome"] == "failed" else f"was {attempt['outcome']}"
    detail = f" ({remark(attempt)})" if remark(attempt) else ""
    return f"Attempt {attempt['number']} {verb}{detail}. {title(job)} is requeued."


def reason_without_numbers(job: Job) -> str:
    """The job's reason with its numbers removed, so that a countdown does not look like a change."""
    return re.sub(r"[0-9][\w.:]*", "", job["reason"] or "")


def other_ranks(job: Job) -> str:
    last = job["nodes"] - 1
    others = "1` shows the other" if last == 1 else f"N` shows the others, from 1 to {last}"
    return f"This is the output of rank 0. `fairgpu logs {label(job)} --rank {others}."


def ending(job: Job) -> str:
    verb = {"cancelled": "was cancelled", "preempted": "was stopped"}.get(job["state"], job["state"])
    return f"{title(job)} {verb}" + (f": {reason}" if (reason := status(job)) else ".")


def save_policy(job: Job) -> str:
    saves = job["saves"]
    return describe_saves(saves if isinstance(saves, str) else saves * SECOND)


def unsaved_and_lost(job: Job) -> str:
    """Say how much work is unsaved and how much was lost, leaving out amounts under a second."""
    figures = {"unsaved": job["at_risk"], "lost": job["lost"]}
    return ", ".join(f"{duration(int(time))} {word}" for word, time in figures.items() if time and time >= 1)


def cost_of_a_stop(job: Job) -> str | None:
    """Warn the submitter of what a preemption would lose, unless the job cannot be preempted or would lose nothing."""
    ends_protected = job["funded"] and job["timeout"] is not None and job["timeout"] <= job["min_runtime"]
    if job["saves"] == "notice" or ends_protected or not job["gpus"]:
        return None
    if job["saves"] != "never":
        return (
            f"It saves {save_policy(job)}, so a stop would destroy up to that much work. "
            "If it also saves when told to stop, say --saves notice."
        )
    return (
        "It is not known to save, so a stop would destroy ALL ITS WORK"
        + (", which lowers its place in the fair-share order. " if job["funded"] else ". ")
        + "If it saves and resumes, say --saves notice or --saves 1h, or have it print `fairgpu: saved`. "
        + "fairgpu.job and its callbacks declare this by themselves."
    )


SIGNAL_LABELS = {
    "busy": "busy",
    "sm_activity": "SM activity",
    "sm_occupancy": "SM occupancy",
    "tensor_activity": "tensor activity",
    "memory_bandwidth": "memory bandwidth",
    "memory_used": "memory used",
}


def activity_fields(job: Job) -> list[tuple[str, str | None]]:
    activity = job["activity"]
    if activity is None:
        return [("Utilization", "unknown" if job["attempts"] and job["gpus"] else None)]
    idle, measured = activity["idle_gpu_hours"], activity["measured_gpu_hours"]
    return [
        ("Utilization", _signals(activity) if measured else "unknown"),
        ("Idle", None if idle is None else f"{amount(idle)} of {amount(measured)} measured GPU-hours"),
        ("Progress", "; ".join(_progress(unit, work) for unit, work in activity["progress"].items())),
    ]


def _signals(activity: Activity) -> str:
    def shown(name: str) -> str:
        if (value := activity["signals"][name]) is None:
            return "unknown"
        return f"{format_size(round(value))} per GPU" if name == "memory_used" else f"{value:.0%}"

    return ", ".join(f"{label} {shown(name)}" for name, label in SIGNAL_LABELS.items())


def _progress(unit: str, work: Progress) -> str:
    rate = work["per_gpu_hour"]
    return f"{amount(work['done'])} {unit}" + ("" if rate is None else f" ({amount(rate)} per GPU-hour)")
