"""The `sbatch` that a job finds on its PATH, so that one script can submit the next.

Running jobs call this module by name, even after an upgrade, so it must not be renamed.
"""

import io
import sys
from contextlib import redirect_stderr

from fairgpu.cli.job_files.script import script_options, script_text
from fairgpu.cli.submitting import send
from fairgpu.cli.text import say, tell
from fairgpu.client import Client
from fairgpu.client.transport import Transport, until_answered
from fairgpu.client.watch import until_ended
from fairgpu.errors import BadInput, FairgpuError
from fairgpu.slurm.directives import Header, command_line
from fairgpu.wire import Job


def sbatch(words: list[str]) -> int:
    arguments = command_line(words)
    if any(each.name in ("help", "usage", "version") for each in arguments):
        say("usage: sbatch [OPTIONS] [SCRIPT [ARGUMENTS]]\nThis is fairgpu's sbatch. It takes the options of Slurm's.")
        return 0
    if wrapped := [each.value for each in arguments if each.name == "wrap"]:
        if words:
            raise BadInput("--wrap takes the place of a script: put the whole command in quotes")
        words, text = ["wrap"], f"#!/bin/sh\n:\n{wrapped[-1]}\n"
    else:
        text = script_text(words[0] if words else "/dev/stdin")
        words = words or ["sbatch"]
    header, client = Header(text, words[0], arguments), Client()
    with redirect_stderr(io.StringIO()):  # Slurm's sbatch makes no remarks, and ours would land in the job's output.
        options = script_options(text, header, {"command": words, "waits": True}, client)
        job = send(client, **{"command": words, "budget": None} | options)
    if not job["id"]:
        tell("sbatch: the job would be accepted")
        return 0
    if "parsable" in header.given or "quiet" not in header.given:
        say(str(job["id"]) if "parsable" in header.given else f"Submitted batch job {job['id']}")
    if "wait" not in header.given:
        return 0
    sys.stdout.flush()
    job = until_ended(Transport(), job)
    return max(map(_status, until_answered(lambda: client.tasks(job["id"])) if job["tasks"] else [job]))


def _status(job: Job) -> int:
    return 0 if job["state"] == "succeeded" else (job["state"] == "failed" and job["exit_code"]) or 1


if __name__ == "__main__":
    try:
        sys.exit(sbatch(sys.argv[1:]))
    except (FairgpuError, OSError) as error:
        tell(f"sbatch: error: {error}")
        sys.exit(2 if isinstance(error, BadInput) else 1)
