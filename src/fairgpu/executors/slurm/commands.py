"""Runs Slurm's commands, which is the only way in which fairgpu reaches Slurm."""

import os
import subprocess

from fairgpu.errors import FairgpuError, Unavailable

PATIENCE = 20  # A command that takes more seconds than this is taken to hang.
# People set these to change what the commands print, or which jobs they act on.
_PERSONAL = ("SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "SCONTROL_", "SBATCH_")


class Refused(FairgpuError):
    """A command reported a failure. An update may have been applied all the same, so read it back."""


def run(*words: str, input: str = "", patience: float = PATIENCE) -> str:
    """Return what a command printed, with times as Unix seconds. Raise Unavailable if it hangs or is missing."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(_PERSONAL)}
    env |= {"SLURM_TIME_FORMAT": "%s"}
    try:
        done = subprocess.run(
            words, input=input, env=env, capture_output=True, text=True, errors="replace", timeout=patience
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"Slurm did not answer {words[0]} within {patience:g} s") from None
    except OSError as error:
        raise Unavailable(f"cannot run Slurm's {words[0]}: {error.strerror}") from None
    if done.returncode:
        raise Refused(f"{words[0]} failed: {done.stderr.strip() or done.stdout.strip()}")
    return done.stdout
