"""Check at submission what a script's commands expect of Slurm, and refuse what would give another result here."""

import re
from collections.abc import Collection, Iterator

from fairgpu.client.shell_syntax import Command
from fairgpu.client.sources import ONLY_NAMES, Source, all_commands
from fairgpu.errors import BadInput
from fairgpu.slurm.directives import Directive
from fairgpu.slurm.in_job.commands import is_report, why_unsupported
from fairgpu.slurm.in_job.install import NAMES, REPORTS

_SPREADS = re.compile(r"(?:^|[\s=/])(srun|mpirun|mpiexec|ibrun|aprun|horovodrun|pdsh)(?:\s|$)")
_TORCHRUN = re.compile(r"(?:^|[\s=/])(torchrun|torch\.distributed\.run)(?:\s|$)")
_ALONE = re.compile(r"^ssh |--standalone|--nnodes[= ]1(\s|$)|--node[-_]rank[= ][0-9]")
_WHAT_WORKS = (
    "Keep the job to one node, or have the script run a bare `torchrun train.py`, which joins the nodes by itself. "
    "With --nodes before it, a script without srun runs once on each node"
)
# fairgpu never sets these SLURM_ variables. Slurm sets each when its option is given, or always if that is None.
_MISSING = {
    **{
        name.upper().replace("-", "_"): name
        for name in ("ntasks-per-core", "ntasks-per-socket", "threads-per-core", "gpus-per-socket", "tres-per-task")
    },
    "DISTRIBUTION": "distribution",
    "GPU_FREQ": "gpu-freq",
    "JOB_DEPENDENCY": "dependency",
    **dict.fromkeys(("TOPOLOGY_ADDR", "TOPOLOGY_ADDR_PATTERN", "SHARDS_ON_NODE")),
}
# Sites add folders of their own, and `rm -r $SLURM_SCRATCH/*` must never run with one unset.
_OF_A_SITE = re.compile(r"\bSLURM_(?!TMPDIR\b)(\w{0,30}(?:TMP|TEMP|SCRATCH)\w{0,30})")
# These tests tell whether a variable is unset. `[ -n $NAME ]` does not: without its quotes it is always true.
_TESTED = re.compile(
    r"""(?: (?:\[|\btest|&&|\|\||!|-[ao]) [ ]+ (?:-[nzdew][ ]+"\$\{? | -z[ ]+\$\{? | -v[ ]+)
    | \[\[ [ ]+ (?:![ ]+)? -[ndew][ ]+\$\{? ) SLURM_(\w+)\b(?!\}?/)""",
    re.VERBOSE,
)
# After these, a command's output may not be the job's, though nothing on its own line says so.
_DIVERTS = re.compile(r"(?m)\bexec +[1&]?>|(?:^|[; \t])(?:\}|done|fi) *(?:[1&]?>|\|(?!\|))")
_DECLARES = ("", "export", "declare", "typeset", "local", "readonly")


def check_nodes(sources: list[Source], nodes: int, size_line: Directive | None, on_slurm: bool = False) -> None:
    """Slurm runs a script on its first node only, and fairgpu on each, so refuse one that relies on Slurm's way.

    `size_line` is the directive that asked for several nodes, or None if fairgpu's --nodes did.
    """
    is_joined = False
    for source, command in all_commands(sources):
        text = "" if command.program in ONLY_NAMES else " ".join(command.words)
        if (spreader := _SPREADS.search(text)) and on_slurm:
            raise BadInput(
                f"{source.place(command.line)}: with --nodes, each node would run {spreader[1]}. To run it once, put "
                f"it in a script that has `#SBATCH --nodes={nodes}`"
            )
        if spreader:
            raise BadInput(
                f"{source.place(command.line)}: the job has {nodes} nodes, and {spreader[1]} cannot reach from one to "
                f"another here. {_WHAT_WORKS}"
            )
        is_joined |= bool(_TORCHRUN.search(text)) and not _ALONE.search(text)
    if size_line and not is_joined:
        raise size_line.error(
            f"the job needs {nodes} nodes. Slurm would run the script only on the first, but here it would run on "
            f"each. {_WHAT_WORKS}"
        )


def check_uses(sources: list[Source], options: Collection[str], variables: Collection[str], tasks: int) -> None:
    """Refuse unsupported commands and unset variables. `options` and `variables` name those that the job was given."""
    text = re.sub(r"(?m)^[ \t]*#.*", "", "\n".join(source.text for source in sources))
    ours = set(NAMES).difference(re.findall(r"\b(s[a-z]+)[ \t]*\(\)", text), re.findall(r"function (s[a-z]+)", text))
    missing = {name for name, option in _MISSING.items() if option in (None, *options)}
    missing |= set(_OF_A_SITE.findall(text)).difference(_TESTED.findall(text))
    missing -= {name.removeprefix("SLURM_") for name in variables}
    missing -= {name for source in sources for command in source.commands for name in _set_by(command)}
    has_pipefail, is_diverted = "pipefail" in text, bool(_DIVERTS.search(text))
    for source in sources:
        for command in source.commands:
            is_ours = command.program in ours and not source.is_profile
            if why := (is_ours and _why_not(command, tasks, has_pipefail, is_diverted)) or _why_unset(command, missing):
                raise BadInput(f"{source.place(command.line)}: {why}")


def _set_by(command: Command) -> Iterator[str]:
    """The SLURM_ variables that a command assigns. `echo SLURM_SCRATCH=$SLURM_SCRATCH` assigns none."""
    for word in command.words:
        if "SLURM_" in word:
            yield from re.findall(r"\$\{SLURM_(\w+):?=", word)
            found = re.match(r"SLURM_(\w+)=(?!$|\$\{?SLURM_\1\b(?!:?-))", word)
            if found and command.program in _DECLARES:
                yield found[1]


def _why_not(command: Command, tasks: int, has_pipefail: bool, is_diverted: bool) -> str | None:
    argv = [command.program, *command.argv[1:]]
    if is_report(argv) and not (command.is_used or command.is_piped or is_diverted):
        return None
    is_missing = argv[0] in REPORTS or re.match(r"scontrol show (?!host|job|\$)", " ".join(argv).lower())
    if is_missing and (command.is_used or has_pipefail or not is_report(argv)) and command.end != "||":
        return f"the script uses what {argv[0]} reports, and there is no such report here: see `fairgpu show --json`"
    return why_unsupported(argv, tasks)


def _why_unset(command: Command, missing: set[str]) -> str | None:
    if command.program in ("echo", "printf") and not command.is_used:
        return None
    for name in re.findall(r"\$\{?SLURM_(\w+)\b(?!:?[-=+])", " ".join(command.words)):
        if name in missing:
            return f"$SLURM_{name} is not set here: set it in the script, or put --env SLURM_{name}=VALUE before it"
    return None
