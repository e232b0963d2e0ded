"""How a job saves, and what stops cost it, in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fairgpu.cli.text import duration
from fairgpu.units import SECOND, describe_saves

if TYPE_CHECKING:
    from fairgpu.wire import Job


def habit(job: Job) -> str:
    saves = job["saves"]
    return describe_saves(saves if isinstance(saves, str) else saves * SECOND)


def stakes(job: Job) -> str:
    """The work at risk and the work lost, where there is a second or more of either."""
    figures = {"unsaved": job["at_risk"], "lost": job["lost"]}
    return ", ".join(f"{duration(int(time))} {word}" for word, time in figures.items() if time and time >= 1)


def cost_of_a_stop(job: Job) -> str | None:
    """What to tell whoever submits it. Nothing, if the scheduler cannot stop it or a stop costs nothing."""
    ends_protected = job["funded"] and job["timeout"] is not None and job["timeout"] <= job["min_runtime"]
    if job["saves"] == "notice" or ends_protected or not job["gpus"]:
        return None
    if job["saves"] != "never":
        return (
            f"It saves {habit(job)}, so a stop would destroy up to that much work. "
            "If it also saves when told to stop, say --saves notice."
        )
    return (
        "It is not known to save, so a stop would destroy ALL ITS WORK"
        + (", and it ranks lower for that. " if job["funded"] else ". ")
        + "If it saves and resumes, say --saves notice or --saves 1h, or have it print `fairgpu: saved`. "
        + "fairgpu.job and the callbacks say so once they run."
    )
