"""The command line. Only the command that is asked for is imported. Read root.py first, then commands/submit.py.

commands/     has the commands, one topic to a module. The other files are what they share.
params.py     has the types of options, and tab completion
text.py       prints lines, JSON and times; table.py prints columns
describe.py   puts a job into words
all_jobs.py   prints history for `queue --all`; job_row.py has a job's row in that and in the queue
standing.py   says what a Slurm server governs and watches
following.py  prints a job's output and events for the commands that stay with it
job_files/    reads scripts with #SBATCH lines, and YAML job files
terminal/     joins the user's terminal to a job's
as_root.py    starts a multi-user server, after the checks in permissions.py
"""

import gc
import os
import sys

from fairgpu.errors import BadInput, FairgpuError

INTERRUPTED = 130  # A shell reports SIGINT and SIGPIPE with these two statuses.
PIPE_CLOSED = 141


def main() -> None:
    gc.disable()  # Collecting garbage during imports slows every command. root.py enables it again afterwards.
    if sys.stdout is None:  # The command was started with `>&-`.
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    try:
        from fairgpu.cli.root import invoke  # Importing here means that an early Ctrl-C shows no traceback.

        status = invoke(sys.argv[1:])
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


def _report(error: Exception) -> int:
    from fairgpu.cli.text import complain

    if isinstance(error, FairgpuError | OSError):
        complain(str(error))
    else:
        complain(f"{error!r}. This is a bug in fairgpu: run it again with PYTHONDEVMODE=1 and report the details.")
    return 2 if isinstance(error, BadInput) else 1
