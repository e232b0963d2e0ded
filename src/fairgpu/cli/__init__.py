"""The command line. Only the command that is asked for is imported. Read root.py first, then commands/submit.py.

commands/       has the commands, one topic to a module. The other files are what they share.
params.py       has the types of options, and tab completion
job_options.py  declares the options of a job, and reads the plainest command lines without click
submitting.py   does the work of `fairgpu submit`, and running.py that of `fairgpu run`
text.py         prints lines, JSON and times; table.py prints columns
describe.py     puts a job into words
live_jobs.py    prints the queue, and all_jobs.py history for `queue --all`; job_row.py has a job's row in both
standing.py     says what a Slurm server governs and watches
following.py    prints a job's output and events for the commands that stay with it
job_files/      reads scripts with #SBATCH lines, and YAML job files
terminal/       joins the user's terminal to a job's
as_root.py      starts a multi-user server, after the checks in permissions.py
"""

import gc
import io
import os
import sys

from fairgpu.errors import BadInput, FairgpuError

INTERRUPTED = 130  # A shell reports SIGINT and SIGPIPE with these two statuses.
PIPE_CLOSED = 141


def main() -> None:
    gc.disable()  # Collecting garbage during imports slows every command. It is enabled again afterwards.
    if sys.stdout is None:  # The command was started with `>&-`.
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Other users' text may not fit this locale.
    try:
        status = _invoke(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:
        status = PIPE_CLOSED
    except Exception as error:
        if sys.flags.dev_mode and not isinstance(error, FairgpuError):
            raise
        status = _report(error)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Otherwise Python would flush again at exit, and print an error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def _invoke(words: list[str]) -> int:
    """Importing only here means that an early Ctrl-C shows no traceback."""
    if "_FAIRGPU_COMPLETE" not in os.environ and (status := _without_click(words)) is not None:
        return status
    from fairgpu.cli.root import invoke

    return invoke(words)


def _without_click(words: list[str]) -> int | None:
    """Run one of the busiest commands, if its line is plain. Importing click would take a third of their time."""
    if words == ["queue"]:
        from fairgpu.cli.live_jobs import print_live_jobs
        from fairgpu.client import Client

        print_live_jobs(Client())
        return 0
    if words[:1] not in (["submit"], ["run"]):
        return None
    from fairgpu.cli.job_options import read_plain

    if not (given := read_plain(words[1:])):
        return None
    if words[0] == "submit":
        from fairgpu.cli.submitting import submit as command
    else:
        from fairgpu.cli.running import run as command  # type: ignore[assignment]
    imports_are_done()
    return command(given)


def imports_are_done() -> None:
    gc.freeze()  # What was imported is never garbage.
    gc.enable()


def _report(error: Exception) -> int:
    from fairgpu.cli.text import complain

    if isinstance(error, FairgpuError | OSError):
        complain(str(error))
    else:
        complain(f"{error!r}. This is a bug in fairgpu: run it again with PYTHONDEVMODE=1 and report the details.")
    return 2 if isinstance(error, BadInput) else 1
