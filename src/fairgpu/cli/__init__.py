"""The command line. Only the command that is asked for gets imported. Read root.py first, then commands/submit.py.

commands/    one module for each command. The rest is what they share, or import only when needed:
params.py    types of options, and completion
text.py      printing, with table.py for columns and report_csv.py for spreadsheets
describe.py  a job in words, with activity.py for its GPUs' use and commentary.py for news while one waits
saving.py    how a job saves, and what stops cost it, in words
job_output.py  a job's own output
job_files/   scripts with #SBATCH lines, and YAML job files
terminal/    staying on a shell
as_root.py   the start of a multi-user server, with permissions.py
"""

import gc
import os
import sys

from fairgpu.errors import BadInput, FairgpuError

INTERRUPTED = 130  # as a shell reports SIGINT and SIGPIPE
PIPE_CLOSED = 141


def main() -> None:
    gc.disable()  # until the command is loaded: collecting among imports, and again at exit, slows every command
    if sys.stdout is None:  # started with `>&-`
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    try:
        status = _run()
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
        except OSError:  # or Python would try again on its way out, and complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def _run() -> int:
    from fairgpu.cli.root import invoke  # in here, so that an early Ctrl-C shows no traceback

    return invoke(sys.argv[1:])


def _report(error: Exception) -> int:
    from fairgpu.cli.text import complain

    if isinstance(error, FairgpuError | OSError):
        complain(str(error))
    else:
        complain(f"{error!r}. This is a bug in fairgpu: run it again with PYTHONDEVMODE=1 and report the details.")
    return 2 if isinstance(error, BadInput) else 1
