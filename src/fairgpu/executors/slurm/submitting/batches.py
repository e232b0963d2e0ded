"""Turns a submission into what sbatch is given. A script with #SBATCH lines goes as it is, and all else is wrapped."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.resources import files
from itertools import pairwise
from math import ceil
from pwd import struct_passwd

from fairgpu.errors import BadInput
from fairgpu.executors import environment, job_setup
from fairgpu.executors.base import AttemptId, Launch
from fairgpu.executors.slurm import options, sbatch_options
from fairgpu.executors.slurm.control import HIGHEST_PRIORITY
from fairgpu.executors.slurm.nodes import Pools
from fairgpu.executors.slurm.output.paths import FIRST_RANK
from fairgpu.executors.slurm.stopping.submission import TOO_LATE, WRAPPER_BEGINS, directives
from fairgpu.slurm import notation, variables
from fairgpu.spec import JobSpec
from fairgpu.units import LONGEST, MINUTE, SECOND

_WRAPPER = files(__package__).joinpath("wrapper.sh").read_text()
_CONDITIONS = {"": "afterok", "any": "afterany", "failed": "afternotok", "each": "aftercorr"}
# Each of these options of sbatch replaces a script's own line only if the submitter gave our option beside it.
_OURS = {"account": "budget", "nodes": "nodes", "gres": "gpus", "cpus-per-task": "cpus", "mem": "memory"}
_OURS |= {"time": "timeout", "partition": "pool", "exclude": "pool"}
_OF_THE_WRAPPER = re.compile(r"\$\{?(FAIRGPU_(?:CHECKPOINT_DIR|NOTICE_FILE|ATTEMPT|JOB_ID|ARRAY_\w+))\b(?!:?[-=])")
_ELSEWHERE = ("SBATCH_WAIT", "SBATCH_CLUSTERS", "SLURM_CLUSTERS")  # sbatch would hang, or submit to another cluster.
_OF_THE_SERVER = ("SLURM_CONF", "SLURM_CONF_SERVER")
_NUMBERS = {"j": "$SLURM_JOB_ID", "J": "$SLURM_JOB_ID", "n": "$NODE_RANK", "t": "$NODE_RANK"}
_NUMBERS |= {"A": "${SLURM_ARRAY_JOB_ID-$SLURM_JOB_ID}"}


def check(spec: JobSpec) -> None:
    for is_asked, problem in _refusals(spec):
        if is_asked:
            raise BadInput(problem)
    if not job_setup.has_directives(spec.payload):
        job_setup.check_output(spec.payload.output)


def _refusals(spec: JobSpec) -> Iterator[tuple[object, str]]:
    request, payload = spec.request, spec.payload
    yield (
        payload.terminal,
        "under Slurm, use `salloc --gres=gpu:1`, or `srun --gres=gpu:1 --pty bash`",
    )
    yield payload.image or payload.secrets, "--image and --secret are for Kubernetes: under Slurm, leave them out"
    yield payload.snapshot, "--snapshot does not work under Slurm: submit from a copy, such as `git worktree add` makes"
    yield request.priority > HIGHEST_PRIORITY, f"under Slurm, --priority can be at most {HIGHEST_PRIORITY}"
    yield request.retries and not request.requeue, "under Slurm a retry is a requeue: leave out --no-requeue"
    if not job_setup.has_directives(payload):
        return
    script, as_it_is = payload.script or "", "a script with #SBATCH lines goes to sbatch as it is"
    yield request.retries, f"{as_it_is}, so --retries cannot work: let it run `scontrol requeue $SLURM_JOB_ID`"
    yield payload.signal != "TERM", f"{as_it_is}: in place of --signal, add `#SBATCH --signal={payload.signal}@60`"
    has_gpus = any(word.startswith(("-G", "--gpus")) for word in directives(script))
    yield has_gpus and "gpus" in spec.given, f"{as_it_is}, and --gpus cannot replace its count of GPUs: edit its line"
    if found := _OF_THE_WRAPPER.search(re.sub(r"(?m)^\s*#.*", "", script)):
        yield found[1] not in payload.env, f"{as_it_is}, where ${found[1]} is not set: use Slurm's own variables"
    counts = re.search(r"SLURM_ARRAY_TASK_(COUNT|MIN|MAX|STEP)", script)
    yield counts and payload.reference and spec.array, f"{as_it_is}, so its tasks would see another array: use sbatch"


def arguments(spec: JobSpec, pools: Pools, folder: str, mark: str) -> list[str]:
    """The options of sbatch. Other users can read them, so they hold neither the command nor a variable."""
    payload, as_it_is = spec.payload, job_setup.has_directives(spec.payload)
    own = list(directives(payload.script or "")) if as_it_is else []
    found = dict(word[2:].partition("=")[::2] for word in sbatch_options.for_submission(spec, pools))
    values = options.parse(found.pop("comment")).values
    if as_it_is:
        found = {name: value for name, value in found.items() if name == "nice" or _OURS.get(name) in spec.given}
        found |= {"gres": "none"} if "gpus" in spec.given and not spec.request.centigpus else {}
        found |= {} if spec.request.requeue else {"no-requeue": ""}
        found |= {"output": payload.output} if payload.output else {}
        comment = _comment(spec, _value(own, "--comment"), values)
    else:
        log = f"{folder.replace('%', '%%')}/{'%j' if spec.array is None else '%A_%a'}{FIRST_RANK}"
        found |= {"output": log, "error": log, "open-mode": "append", "export": "ALL", "chdir": folder}
        comment = options.write(values)
    if spec.name:
        found["job-name"] = spec.name
    if spec.array is not None:
        found["array"] = spec.array.replace(" ", "").strip("[]")
    if spec.after:
        conditions = (text.rpartition(":") for text in spec.after)
        found["dependency"] = ",".join(f"{_CONDITIONS[kind]}:{label}" for kind, _, label in conditions)
        found["kill-on-invalid-dep"] = "yes"
    if spec.hold:
        found["hold"] = ""
    if not any(word.startswith("--propagate") for word in own):
        found["propagate"] = "NONE"  # The limits would be the server's, and not the submitter's.
    found["comment"] = "; ".join(filter(None, (comment, f"submission {mark}")))
    return ["--parsable", *(f"--{name}={value}" if value else f"--{name}" for name, value in found.items())]


def _value(words: list[str], option: str) -> str:
    first = words[: words.index("hetjob")] if "hetjob" in words else words
    spaced = [part for word in first for part in (word.split("=", 1) if word.startswith(f"{option}=") else [word])]
    return next((value for name, value in reversed(list(pairwise(spaced))) if name == option), "")


def _comment(spec: JobSpec, own: str, values: options.Values) -> str:
    """The script's own comment stays, with the options that the submitter gave in place of its own."""
    has_contract = spec.debug or "min_runtime" in spec.given
    given = {name: value for name, value in values.items() if has_contract or name not in options.CONTRACTS}
    given |= {"saves": spec.request.saves} if "saves" in spec.given else {}
    kept = options.parse(own).values.items()
    kept_values = {name: value for name, value in kept if not (has_contract and name in options.CONTRACTS)}
    return options.write(kept_values | given, own) if given else own


def launch_of(spec: JobSpec) -> Launch:
    """A launch with all that is known before Slurm has given the job an id and nodes."""
    request = spec.request
    slots = {str(rank): tuple(range(request.each.devices)) for rank in range(request.nodes)}
    return Launch(AttemptId(0, 1), request, spec.payload, slots, request.grace / SECOND, name=spec.name)


def variables_of(spec: JobSpec, user: struct_passwd, sbatch: str) -> dict[str, str]:
    payload = spec.payload
    login = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}
    login["PATH"] = f"/usr/local/bin:/usr/bin:/bin:{sbatch.rpartition('/')[0]}"
    launch = launch_of(spec.updated(inherited_env=payload.inherited_env or login, slurm=None, script=None))
    if job_setup.has_directives(payload):
        env = environment.inherited_by(launch)
        env = {name: value for name, value in env.items() if not name.startswith(environment.OF_AN_ATTEMPT)}
        env |= payload.env
    else:  # wrapper.sh fills in what is left blank.
        blanks = dict.fromkeys(("folder", "master_addr", "checkpoint_dir", "notice_file"), "")
        env = environment.job_environment(launch, rank=0, master_port=0, **blanks)
        env = {name: value for name, value in env.items() if not name.startswith("SBATCH_") or name == "SBATCH_QOS"}
        env |= {"CUDA_VISIBLE_DEVICES": "", "FAIRGPU_NOTICE_LAG": "1"}  # Slurm sets the first if the job has GPUs.
    env = {name: value for name, value in env.items() if name not in (*_ELSEWHERE, *_OF_THE_SERVER)}
    return env | {name: os.environ[name] for name in _OF_THE_SERVER if name in os.environ}


def wrapped(spec: JobSpec, folder: str, checkpoints: str, sbatch: str) -> str:
    request, payload, launch = spec.request, spec.payload, launch_of(spec)
    # Slurm's limits are whole minutes. The wrapper asks for those, since an administrator may change them.
    timeout = request.timeout if request.timeout and request.timeout % MINUTE else LONGEST
    shape = variables.array_variables(replace(launch, array=(0, 0))) if spec.array is not None else {}
    settings: Mapping[str, object] = {
        "folder": folder,
        "checkpoints": checkpoints,
        "cwd": payload.cwd or "",
        "slurm": sbatch.rpartition("/")[0],
        "nodes": request.nodes,
        "signal": payload.signal,
        "grace": ceil(launch.grace),
        "min_runtime": request.min_runtime // SECOND,
        "timeout": ceil(timeout / SECOND),
        "too_late": TOO_LATE,
        "retries": request.retries,
        "keeps_variables": "" if job_setup.slurm_options(launch) is None else "yes",
    }
    lists = {
        "command": map(_quote, job_setup.own_command(launch, f"{folder}/script")),
        "earlier": (f"[{index or 0}]={origin.attempts}" for index, origin in spec.origins.items()),
        "array": (f"{name}={value}" for name, value in shape.items() if not name.endswith("_ID")),
    }
    lines = [
        *(f"_fairgpu_{name}={_quote(str(value))}" for name, value in settings.items()),
        *(f"_fairgpu_{name}=({' '.join(words)})" for name, words in lists.items()),
        f"output_copy() {{ printf %s {''.join(_output_copy(spec)) or _quote('')}; }}",
    ]
    return "\n".join([WRAPPER_BEGINS, *lines, "", job_setup.SIGNALS, _WRAPPER])


def _quote(text: str) -> str:
    """sbatch refuses a script that seems to have the line endings of Windows."""
    return shlex.quote(text).replace("\r", "'$'\\r''")


def _output_copy(spec: JobSpec) -> Iterator[str]:
    """The pieces of a shell word that expands to the file which --output names."""
    pattern, at = spec.payload.output or "", 0
    known = notation.job_fields(0, None, spec.name, spec.request.user, "", 0)
    numbers = _NUMBERS | ({} if spec.array is None else {"a": "$SLURM_ARRAY_TASK_ID"})
    for field in notation.FIELD.finditer(pattern):
        yield _quote(pattern[at : field.start()])
        if field[2] in numbers:
            yield f'"$(printf %0{min(int(field[1] or 1), 10)}d {numbers[field[2]]})"'
        else:
            yield '"$SLURMD_NODENAME"' if field[2] == "N" else _quote(notation.fill_pattern(field[0], known))
        at = field.end()
    yield _quote(pattern[at:])
