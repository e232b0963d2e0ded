"""scontrol, squeue, scancel and sbatch, as far as a job uses them on itself.

Each function parses its arguments and returns an action without running it, so a script can be checked at submission.
"""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Callable
from functools import partial

from .. import notation
from ..notation import option_table
from . import processes
from .allocation import Allocation, UnsupportedError, UsageError, stop_reason
from .options import Options, parse

Action = Callable[[Allocation], int]

_SCONTROL = option_table("d,details o,oneliner Q,quiet v,verbose a,all")
_SQUEUE = option_table("h,noheader j,jobs= job= o,format= O,Format= l,long u,user= me t,states= r,array a,all local")
_SCANCEL = option_table("s,signal= b,batch f,full Q,quiet v,verbose")
# Each letter of squeue's --format has a name in --Format, and a heading.
_COLUMNS = {
    "i": ("jobarrayid", "JOBID"),
    "A": ("jobid", "JOBID"),
    "F": ("arrayjobid", "ARRAY_JOB_ID"),
    "K": ("arraytaskid", "ARRAY_TASK_ID"),
    "j": ("name", "NAME"),
    "u": ("username", "USER"),
    "a": ("account", "ACCOUNT"),
    "P": ("partition", "PARTITION"),
    "q": ("qos", "QOS"),
    "t": ("statecompact", "ST"),
    "T": ("state", "STATE"),
    "r": ("reason", "REASON"),
    "M": ("timeused", "TIME"),
    "l": ("timelimit", "TIME_LIMIT"),
    "L": ("timeleft", "TIME_LEFT"),
    "S": ("starttime", "START_TIME"),
    "e": ("endtime", "END_TIME"),
    "D": ("numnodes", "NODES"),
    "C": ("numcpus", "CPUS"),
    "m": ("minmemory", "MIN_MEMORY"),
    "b": ("tres-per-node", "TRES_PER_NODE"),
    "N": ("nodelist", "NODELIST"),
    "R": ("reasonlist", "NODELIST(REASON)"),
    "B": ("batchhost", "EXEC_HOST"),
    "Z": ("workdir", "WORK_DIR"),
    "o": ("command", "COMMAND"),
}
_COLUMN = re.compile(r"%(\.?)([0-9]*)(.)")
_FORMAT, _LONG_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R", "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"


def scontrol(words: list[str]) -> Action:
    options, words = parse(words, _SCONTROL)
    verb, noun, rest = "".join(words[:1]).lower(), "".join(words[1:2]).lower(), words[2:]
    if verb == "show" and len(noun) > 4 and "hostnames".startswith(noun):
        return partial(_show_hosts, rest, "\n".join)
    if verb == "show" and noun in ("hostlist", "hostlistsorted"):
        return partial(_show_hosts, rest, partial(notation.compress_hosts, sort=noun != "hostlist"))
    if verb == "show" and re.fullmatch("job(s|id)?(=.*)?", noun):
        return partial(_show_job, noun.partition("=")[2] or "".join(rest[:1]), "oneliner" in options)
    if verb in ("show", "ping", "version", "listpids"):
        return no_report
    if verb == "requeue" and noun and not rest:
        return partial(_requeue, noun.rpartition("=")[2])
    if verb == "update" and rest and all(re.match("(?i)(job(id)?|comment)=", word) for word in words[1:]):
        return lambda _: 0  # A comment is only for Slurm's records.
    if (verb, noun) == ("write", "batch_script") and rest:
        return partial(_write_script, rest[0], "".join(rest[1:2]) or f"slurm-{rest[0]}.sh")
    raise UnsupportedError(
        f"fairgpu's scontrol cannot `{verb}`, only `show hostnames`, `show hostlist`, `show job`, `requeue` and "
        "`write batch_script`: see `fairgpu update --help`"
    )


def no_report(_: Allocation) -> int:
    raise UsageError("this job runs under fairgpu, which has no such report: see `fairgpu show` and `fairgpu queue`")


def _require_this_job(id: str, allocation: Allocation) -> None:
    if not allocation.is_this_job(id):
        raise UnsupportedError(f"it knows only its own job under fairgpu, not {id!r}: use fairgpu's own commands")


def _show_hosts(words: list[str], write: Callable[[list[str]], str], allocation: Allocation) -> int:
    print(write(notation.expand_hosts(words[0] if words else allocation.variables["SLURM_JOB_NODELIST"])))
    return 0


def _requeue(id: str, allocation: Allocation) -> int:
    _require_this_job(id, allocation)
    if not allocation.job["requeue"]:
        raise UsageError(f"Requested operation is presently disabled for job {id}")
    allocation.tell_runner("requeue")
    return 0


def _write_script(id: str, path: str, allocation: Allocation) -> int:
    _require_this_job(id, allocation)
    with open(allocation.job["script"], "rb") as script, open(1 if path == "-" else path, "wb") as file:
        file.write(script.read())
    return 0


def _columns(allocation: Allocation) -> dict[str, str]:
    job, limit = allocation.job, allocation.job["timeout"]

    def get(name: str, default: str = "N/A") -> str:
        return allocation.variables.get(f"SLURM_{name}", default)

    start = int(get("JOB_START_TIME"))
    used = int(time.time()) - start
    memory = job["memory"]
    return {
        "i": allocation.label,
        "A": allocation.id,
        "F": get("ARRAY_JOB_ID", allocation.id),
        "K": get("ARRAY_TASK_ID"),
        "j": get("JOB_NAME"),
        "u": get("JOB_USER"),
        "a": get("JOB_ACCOUNT"),
        "P": get("JOB_PARTITION"),
        "q": get("JOB_QOS"),
        "t": "R",
        "T": "RUNNING",
        "r": "None",
        "M": notation.format_time(used, short=True),
        "l": notation.format_time(limit, short=True),
        "L": notation.format_time(limit and limit - used, short=True),
        "S": notation.format_date(start),
        "e": notation.format_date(start + limit) if limit else "NONE",
        "D": get("NNODES"),
        "C": str(int(get("CPUS_ON_NODE")) * int(get("NNODES"))),
        "m": f"{memory // 1024}G" if memory and not memory % 1024 else f"{memory}M",
        "b": f"gres:gpu:{len(job['gpus'])}" if job["gpus"] else "N/A",
        "N": get("JOB_NODELIST"),
        "R": get("JOB_NODELIST"),
        "B": allocation.variables["SLURMD_NODENAME"],
        "Z": job["cwd"],
        "o": job["submitted"],
    }


def _show_job(id: str, on_one_line: bool, allocation: Allocation) -> int:
    _require_this_job(id or allocation.id, allocation)
    job, variables, has = allocation.job, allocation.variables, _columns(allocation)
    array = f" ArrayJobId={has['F']} ArrayTaskId={has['K']}" if allocation.label != allocation.id else ""
    gpus = f",gres/gpu={len(job['gpus']) * int(has['D'])}" if job["gpus"] else ""
    used = time.time() - int(variables["SLURM_JOB_START_TIME"])
    lines = [
        f"JobId={allocation.id}{array} JobName={has['j']}",
        f"UserId={has['u']}({os.getuid()}) Account={has['a']} QOS={has['q']}",
        "JobState=RUNNING Reason=None",
        f"Requeue={job['requeue']:d} Restarts={variables.get('SLURM_RESTART_COUNT', 0)} BatchFlag=1",
        f"RunTime={notation.format_time(used)} TimeLimit={notation.format_time(job['timeout'])} TimeMin=N/A",
        f"StartTime={has['S']} EndTime={has['e'] if job['timeout'] else 'Unknown'} Deadline=N/A",
        f"Partition={has['P']}",
        f"NodeList={has['N']}",
        f"BatchHost={has['B']}",
        f"NumNodes={has['D']} NumCPUs={has['C']} NumTasks={variables.get('SLURM_NTASKS', 1)} "
        f"CPUs/Task={variables.get('SLURM_CPUS_PER_TASK', 1)}",
        f"TRES=cpu={has['C']},mem={has['m']},node={has['D']}{gpus}",
        f"Command={has['o']}",
        f"WorkDir={has['Z']}",
        f"StdErr={job['error'] or job['output'] or os.devnull}",
        f"StdIn={job['input'] or os.devnull}",
        f"StdOut={job['output'] or os.devnull}",
    ]
    print(" ".join(lines) if on_one_line else "\n   ".join(lines) + "\n")
    return 0


def squeue(words: list[str]) -> Action:
    options, _ = parse(words, _SQUEUE)
    if not (id := options.get("jobs") or options.get("job")):
        raise UnsupportedError("fairgpu's squeue shows only its own job, given -j: use `fairgpu queue` for others")
    form = options.get("format", _LONG_FORMAT if "long" in options else _FORMAT)
    if "Format" in options:
        letters = {name: letter for letter, (name, _) in _COLUMNS.items()}
        fields = re.findall(r"([^,:]+)(?::(\.?[0-9]*)([^,]*))?", options["Format"])
        form = "".join(f"%{size or 20}{letters.get(name.lower(), '?')}{suffix}" for name, size, suffix in fields)
    if any(letter not in _COLUMNS for _, _, letter in _COLUMN.findall(form)):
        raise UnsupportedError(f"fairgpu's squeue has only the fields %{' %'.join(_COLUMNS)}: use `fairgpu show`")
    return partial(_show_queue, id, form, "noheader" not in options)


def _show_queue(id: str, form: str, has_heading: bool, allocation: Allocation) -> int:
    def cell(row: dict[str, str], field: re.Match[str]) -> str:
        text, width = row[field[3]], int(field[2] or 0)
        return (text[:width].rjust(width) if field[1] else text[:width].ljust(width)) if width else text

    _require_this_job(id, allocation)
    heading = {letter: title for letter, (_, title) in _COLUMNS.items()}
    for row in [heading] * has_heading + [_columns(allocation)]:
        print(_COLUMN.sub(partial(cell, row), form))
    return 0


def scancel(words: list[str]) -> Action:
    options, ids = parse(words, _SCANCEL)
    if not ids:
        raise UsageError("No job identification provided")
    return lambda allocation: max(_cancel(id, options, allocation) for id in ",".join(ids).split(","))


def _cancel(target: str, options: Options, allocation: Allocation) -> int:
    id, _, step = target.partition(".")
    name = options.get("signal", "KILL").upper().removeprefix("SIG")
    if not (number := int(name) if name.isdigit() else getattr(signal, f"SIG{name}", 0)) or number > signal.SIGRTMAX:
        raise UsageError(f"Unknown job signal: {name}")
    if number == signal.SIGKILL and not step:
        if is_ours := allocation.is_this_job(id) or id == allocation.label.partition("_")[0]:
            allocation.tell_runner("no-warning")
        # A pod cannot contact the server, so a job that cancels itself in a pod ends as failed.
        if (allocation.job["python"] is None or _cancel_at_the_server(id, allocation)) and not is_ours:
            raise UnsupportedError(f"job {id} could not be cancelled from inside this one")
        if is_ours and stop_reason() is None:
            allocation.tell_runner("cancel")
        return 0
    _require_this_job(id, allocation)
    if step == "batch" or "batch" in options:
        allocation.tell_runner(f"signal-script {number:d}")
    elif step:
        if not (step.isdigit() and allocation.signal_step(int(step), number)):
            raise UsageError(f"Kill job error on job step id {target}: Invalid job id specified")
    elif "full" in options:
        allocation.tell_runner(f"signal-all {number:d}")
    else:
        for each in allocation.steps():
            allocation.signal_step(each, number)
    return 0


def _cancel_at_the_server(id: str, allocation: Allocation) -> int:
    import subprocess

    return subprocess.call(_python(allocation, "fairgpu", "cancel", id), stdout=subprocess.DEVNULL)


def sbatch(words: list[str]) -> Action:
    def submit(allocation: Allocation) -> int:
        if allocation.job["python"] is None:
            raise UnsupportedError("a job in a pod cannot submit another: submit both, the second with --dependency")
        if stop_reason() == "cancelled":  # Slurm gives no warning of a cancel, so no trap would get this far.
            raise UsageError("this job was cancelled, so it submits no more")
        command = _python(allocation, "fairgpu.cli.job_files.sbatch", *words)
        os.execve(command[0], command, processes.environment())

    return submit


def _python(allocation: Allocation, module: str, *words: str) -> list[str]:
    """Run a module with the server's Python, unaffected by the job's variables and working folder."""
    return [str(allocation.job["python"]), "-E", "-P", "-m", module, *words]
