"""Runs Slurm's commands, which is the only way in which fairgpu reaches Slurm."""

import os
import re
import subprocess
from collections.abc import Mapping

from fairgpu.errors import BadInput, FairgpuError, Unavailable

PATIENCE = 20  # A command that takes more seconds than this is taken to hang.
# People set these to change what the commands print, or which jobs and clusters they act on.
_PERSONAL = ("SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "SCONTROL_", "SBATCH_", "SLURM_CLUSTERS")
_UNREACHABLE = re.compile("Unable to contact slurm controller|Socket timed out|Zero Bytes were|in standby mode")


class Refused(FairgpuError):
    """A command reported a failure. An update may have been applied all the same, so read it back."""

    output = ""  # The command printed this nonetheless.


def run(*words: str, input: str = "", patience: float = PATIENCE, env: Mapping[str, str] = {}) -> str:
    """Return what a command printed, with times as Unix seconds. Raise Unavailable if Slurm cannot be reached."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_PERSONAL)}
    env = {**inherited, "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", **env}
    try:
        done = subprocess.run(words, input=input.encode(), env=env, capture_output=True, timeout=patience)
    except subprocess.TimeoutExpired:
        raise Unavailable(f"Slurm did not answer {words[0]} within {patience:g} s") from None
    except OSError as error:
        raise Unavailable(f"cannot run Slurm's {words[0]}: {error.strerror}") from None
    output = done.stdout.decode(errors="replace")  # Text mode would change the carriage returns in people's text.
    if not done.returncode:
        return output
    complaint = done.stderr.decode(errors="replace").strip() or output.strip()
    if done.returncode < 0 or _UNREACHABLE.search(complaint):
        raise Unavailable(f"Slurm did not answer {words[0]}: {complaint.rpartition(chr(10))[2] or 'it was killed'}")
    refusal = Refused(f"{words[0]} failed: {complaint}")
    refusal.output = output
    raise refusal


def job_id(text: str) -> str:
    """Return the text if it names one job. Slurm takes other text for a name, a list, an option or every job."""
    if not re.fullmatch(r"[1-9][0-9]{0,9}([_+][0-9]{1,9})?", text):
        raise BadInput(f"{text[:40]!r} is not the id of a Slurm job, such as 18 or 18_3")
    return text
