"""Find the options of sbatch in a script's `#SBATCH` lines, in `SBATCH_` variables and on its command line.

The caller takes from a `Header` each option that it can honour. `settle` then ignores or refuses the rest.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
from typing import NamedTuple, TypeVar

from fairgpu.errors import BadInput
from fairgpu.slurm import values
from fairgpu.slurm.notation import option_table

T = TypeVar("T")

MAX_DIRECTIVES = 1000
MAX_LINE = 10_000

# This lists every option of sbatch, since an abbreviation must be unique among all of them.
_OPTIONS = option_table("""
    A,account= acctg-freq= a,array= batch= bb= bbf= b,begin= D,chdir= cluster-constraint= M,clusters= comment=
    consolidate-segments C,constraint= container= container-id= contiguous S,core-spec= cores-per-socket= cpu-freq=
    cpus-per-gpu= c,cpus-per-task= deadline= delay-boot= d,dependency= m,distribution= e,error= x,exclude= exclusive?
    export= export-file= extra= B,extra-node-info= get-user-env? gid= gpu-bind= gpu-freq= G,gpus= gpus-per-node=
    gpus-per-socket= gpus-per-task= gres= gres-flags= h,help hint= H,hold ignore-pbs i,input= J,job-name=
    kill-on-invalid-dep= L,licenses= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus=
    network= nice? k,no-kill? no-requeue F,nodefile= w,nodelist= N,nodes= n,ntasks= ntasks-per-core= ntasks-per-gpu=
    ntasks-per-node= ntasks-per-socket= oom-kill-step? open-mode= o,output= O,overcommit s,oversubscribe parsable
    p,partition= power= prefer= priority= profile= propagate? q,qos= Q,quiet reboot requeue reservation= segment=
    signal= sockets-per-node= spread-job stepmgr switches= test-only thread-spec= threads-per-core= t,time= time-min=
    tmp= tres-bind= tres-per-task= uid= usage use-min-nodes v,verbose V,version W,wait wait-all-nodes= wckey= wrap=
""")
_TAKES = {name: takes for name, (_, takes) in _OPTIONS.items()}
_SHORT = {letter: name for name, (letter, _) in _OPTIONS.items() if letter}
_OLD_NAMES = {"workdir": "chdir", "tasks": "ntasks", "tasks-per-node": "ntasks-per-node", "cluster": "clusters"}

# sbatch accepts an empty value for these options, and scripts made from templates rely on that.
_MAY_BE_BLANK = "account comment constraint dependency exclude job-name mail-type mail-user nodelist partition qos"

# sbatch also reads these options from variables, such as SBATCH_JOB_NAME.
_IN_VARIABLES = """
    account clusters constraint container core-spec cpus-per-gpu error exclusive export gpu-bind gpus gpus-per-node
    gpus-per-task gres ignore-pbs input job-name mem-per-cpu mem-per-gpu no-kill no-requeue open-mode output overcommit
    partition qos requeue reservation signal thread-spec threads-per-core tres-bind tres-per-task wait
"""
_VARIABLES = {f"SBATCH_{name.upper().replace('-', '_')}": name for name in _IN_VARIABLES.split()}
_VARIABLES |= {"SBATCH_ARRAY_INX": "array", "SBATCH_MEM_PER_NODE": "mem", "SBATCH_TIMELIMIT": "time"}

_PIECE = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|(.)""", re.DOTALL)


class Directive(NamedTuple):
    """One option, under its full long name."""

    name: str
    value: str
    source: str  # This is a file, a variable or the command line.
    line: int = 0

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source

    def error(self, problem: str) -> BadInput:
        return BadInput(f"{self.place}: --{self.name}: {problem}")

    def read(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.value)
        except BadInput as error:
            raise self.error(str(error)) from None


class Header:
    """The options that a script gives, and the remarks that its submitter should see about them."""

    def __init__(self, text: str, filename: str, arguments: Sequence[Directive] | None = None) -> None:
        """Only `sbatch` passes `arguments`. They win over variables, and variables win over the script's lines."""
        self.filename = filename
        self.unused: list[Directive] = []
        self.remarks: list[tuple[int, str]] = []  # Each remark has a line number, or 0.
        self._foreign = 0  # This is the first line that holds a directive for another scheduler.
        self._read(text.split("\n"))
        self.given: set[str] = set()
        self.is_slurms = bool(self.unused) or arguments is not None
        if self.is_slurms:
            self.unused += [*_from_variables(), *(arguments or ())]
            self.given = {each.name for each in self.unused}
            if not self.take("ignore-pbs") and self._foreign:
                raise BadInput(
                    f"{filename}, line {self._foreign}: Slurm would act on this line, but only #SBATCH lines are read "
                    "here: write it as one, or add `#SBATCH --ignore-pbs`"
                )
        elif self._foreign:
            self.note("only #SBATCH lines are read, and this is not one", self._foreign)

    def take(self, *names: str) -> Directive | None:
        """Remove these options from `unused`, and return the last one given, which is the one that counts."""
        found = [each for each in self.unused if each.name in names]
        self.unused = [each for each in self.unused if each.name not in names]
        if not found:
            return None
        last = found.pop()
        for earlier in found:
            if earlier.value != last.value:
                self.ignore(earlier, f"{last.place} replaces it")
        if _TAKES[last.name] == "=" and not last.value:
            self.ignore(last, "it has no value")
            return None
        return last

    def note(self, text: str, line: int = 0) -> None:
        self.remark(Directive("", "", self.filename, line), text)

    def remark(self, directive: Directive, text: str) -> None:
        self.remarks.append((directive.line, f"{directive.place}: {text}."))

    def ignore(self, directive: Directive, why: str) -> None:
        value = f"={directive.value[:60]}" if directive.value else ""
        self.remark(directive, f"ignoring --{directive.name}{value}: {why}")

    def _read(self, lines: list[str]) -> None:
        first_command = 0
        for number, line in enumerate(lines, 1):
            bare = line.strip()
            if line.startswith("#SBATCH") and not first_command:
                self.unused += _directives(line.removeprefix("#SBATCH"), self.filename, number)
            elif re.match(r"#(PBS|BSUB|SLURM)\s+-", line) and not first_command:
                self._foreign = self._foreign or number
            elif why := _why_unread(line, first_command):
                self.note(f"ignoring {bare[:60]!r}: {why}", number)
            elif bare and not bare.startswith("#"):
                first_command = first_command or number
            if len(self.unused) + len(self.remarks) > MAX_DIRECTIVES:
                raise BadInput(f"{self.filename}, line {number}: this is past the limit of {MAX_DIRECTIVES:,} options")


def command_line(words: list[str]) -> list[Directive]:
    """Remove the options from the front of `words`, leaving the script and its arguments."""
    found = []
    while words and words[0].startswith("-"):
        if (word := words.pop(0)) == "--":
            break
        found += [Directive(name, value, "the command line") for name, value in _option(word, words)]
    return found


def _from_variables() -> Iterator[Directive]:
    for variable, name in _VARIABLES.items():
        if (value := os.environ.get(variable)) is None:
            continue
        if not _TAKES[name]:
            if re.fullmatch(r"|yes|0*[1-9][0-9]*", value.lower()):
                yield Directive(name, "", variable)
        elif value or _TAKES[name] == "?":
            yield Directive(name, value, variable)


def _why_unread(line: str, first_command: int) -> str | None:
    """Why Slurm would skip a line that looks like a directive. None if it is no directive, or is commented out."""
    if not re.match(r"\s*#SBATCH\s*-", line, re.IGNORECASE):
        return None
    if first_command:
        return f"as in Slurm, directives end at the first command, on line {first_command}"
    return "as in Slurm, #SBATCH must be in capitals and begin its line"


def _directives(text: str, filename: str, line: int) -> Iterator[Directive]:
    try:
        words = _words(text)
        while words:
            yield from (Directive(name, value, filename, line) for name, value in _option(words.pop(0), words))
    except BadInput as error:
        raise BadInput(f"{filename}, line {line}: {error}") from None


def _words(text: str) -> list[str]:
    """Split a directive. Unlike in a shell, `#` starts a comment inside a word, and `\\` works in single quotes."""
    if len(text) > MAX_LINE:
        raise BadInput(f"this is longer than the limit of {MAX_LINE:,} characters: shorten it")
    words = [""]
    for escaped, double, single, plain in _PIECE.findall(text.replace("\N{NO-BREAK SPACE}", " ")):
        if plain == "#":
            break
        if plain in ("'", '"'):
            raise BadInput(f"the quote {plain} is not closed: close it, or put \\ before it")
        if plain.isspace():
            words.append("")
        else:
            words[-1] += escaped + plain + re.sub(r"\\(.)", r"\1", double + single)
    return [word for word in words if word]


def _option(word: str, rest: list[str]) -> Iterator[tuple[str, str]]:
    if word.lower() in ("hetjob", "packjob", ":"):
        raise BadInput("a job has one shape on all its nodes: submit each part of this one as a job of its own")
    if word.startswith("--") and word[2:3].isalpha():
        yield _long(word, rest)
    elif word.startswith("-") and word[1:2].isalpha():
        yield from _short(word, rest)
    elif not word[:2].isascii():
        raise BadInput(f"{word[:60]!r} is not an option: retype its dashes, which an editor may have changed")
    else:
        raise BadInput(
            f"{word[:60]!r} is not an option. Write --name=value with no spaces, quote a value that has some, "
            "and put # before a comment"
        )


def _long(word: str, rest: list[str]) -> tuple[str, str]:
    written, equals, value = word[2:].partition("=")
    name = _full_name(written)
    if equals and not _TAKES[name]:
        raise BadInput(f"--{name} takes no value: remove {'=' + value[:60]!r}")
    if _TAKES[name] == "=" and not value and not (equals and name in _MAY_BE_BLANK.split()):
        value = _value(name, [] if equals else rest)
    return name, value


def _short(word: str, rest: list[str]) -> Iterator[tuple[str, str]]:
    for position, letter in enumerate(word[1:], 2):
        if letter not in _SHORT or word[1:].partition("=")[0] in _TAKES:
            raise BadInput(f"{word[:60]!r} is not an option of sbatch. A long name needs two dashes")
        name, value = _SHORT[letter], word[position:]
        if _TAKES[name]:
            yield name, value or (_value(name, rest) if _TAKES[name] == "=" else "")
            return
        yield name, ""


def _value(name: str, rest: list[str]) -> str:
    if not rest or rest[0] == "=" or rest[0].startswith("--"):
        raise BadInput(f"--{name} needs a value: write --{name}=VALUE, with no spaces around the =")
    return rest.pop(0)


def _full_name(written: str) -> str:
    if written in _TAKES or written in _OLD_NAMES:
        return _OLD_NAMES.get(written, written)
    fitting: list[str] = [name for name in _TAKES if name.startswith(written)]
    if len(fitting) > 1:
        raise BadInput(f"--{written} could mean {', '.join('--' + name for name in fitting)}: write it in full")
    if not fitting:
        raise BadInput(f"sbatch has no option {'--' + written[:60]!r}. {_advice(written)}")
    return fitting[0]


def _advice(written: str) -> str:
    word = written[:60].lower().replace("_", "-")
    if word.startswith("container-"):
        return "Remove it. On a cluster, --image before the script names the container"
    slips = {"memory": "mem", "name": "job-name", "timeout": "time", "walltime": "time"}
    near = slips.get(word) or next(iter(get_close_matches(word, _TAKES, n=1, cutoff=0.75)), None)
    return f"Did you mean --{near}?" if near else "If your old site added it, remove it"


_HARMLESS = {
    "mail-type mail-user": "use --webhook",
    "qos priority": "budgets decide who goes first. See --spare and --debug",
    "comment wckey extra mcs-label acctg-freq profile": "it is only for Slurm's records",
    "help usage version wrap": "as in Slurm, it does nothing in a script",
    "clusters cluster-constraint": "there is one cluster",
    "get-user-env": "a job already has the variables of a login",
    "kill-on-invalid-dep": "a job whose dependency can never be met is always cancelled",
    "wait-all-nodes delay-boot use-min-nodes prefer": "it only bears on when and where the job starts",
    "hint cpu-freq gpu-freq power mem-bind gres-flags distribution ntasks-per-core network switches contiguous "
    "spread-job segment consolidate-segments stepmgr": "it only tunes speed",
}
_REFUSED = {
    "begin": "a job cannot wait for a time: remove it, submit with --hold, and have `at` run `fairgpu release`",
    "deadline": "a job that is too late is not removed: remove it, and see `fairgpu why` for when the job should start",
    "reservation": "there are no named reservations: remove it",
    "licenses": "licenses are not counted: remove it. To limit an array, write it like --array=0-9%2",
    "container container-id": "remove it. On a cluster, --image before the script names the container",
    "uid gid": "a job runs as whoever submits it: remove it",
    "export-file": "remove it, and name the variables with --export",
    "nodefile batch": "the scheduler picks the nodes: remove it, or name a pool with --partition",
    "propagate": "a job does not get the limits of your shell: remove it, and set them with `ulimit` in the script",
    "core-spec thread-spec": "no CPUs are kept for the system: write --exclusive instead",
    "no-kill": "a job of several nodes stops when one of them fails: remove it",
}
HARMLESS = {name: why for names, why in _HARMLESS.items() for name in names.split()}
REFUSED = {name: advice for names, advice in _REFUSED.items() for name in names.split()}
TOPOLOGY = ("sockets-per-node", "cores-per-socket", "threads-per-core")


def spell_out(header: Header) -> None:
    """Replace each shorthand option, such as --tres-per-task, with the options that it stands for."""
    header.unused = [each for directive in header.unused for each in _spelled_out(directive)]


def _spelled_out(line: Directive) -> Iterator[Directive]:
    if line.name == "tres-per-task":
        for entry in line.value.replace("=", ":").split(","):
            if entry.startswith("cpu:"):
                yield line._replace(name="cpus-per-task", value=entry[4:])
            else:
                yield line._replace(name="gpus-per-task", value=str(line._replace(value=entry).read(values.gres)))
    elif line.name == "tres-bind":
        if not (found := re.fullmatch(r"gres[/:]gpu:([^+]+)", line.value)):
            raise line.error("only GPUs can be bound: write it like gres/gpu:single:1")
        yield line._replace(name="gpu-bind", value=found[1])
    elif line.name == "extra-node-info":
        parts = zip(TOPOLOGY, line.value.split(":", 2), strict=False)
        yield from (line._replace(name=name, value=value) for name, value in parts if value != "*")
    else:
        yield line


def settle(header: Header, nodes: int) -> None:
    """Refuse each option that nobody took, unless it is known to change nothing."""
    for line in header.unused:
        if why := HARMLESS.get(line.name) or _why_satisfied(line, nodes):
            header.ignore(line, why)
        elif line.name not in ("parsable", "quiet", "verbose"):
            raise line.error(REFUSED.get(line.name, "there is nothing like it here: remove it"))


def _why_satisfied(line: Directive, nodes: int) -> str | None:
    match line.name, line.value.lower():
        case "begin", time if _has_come(time):
            return "that time has come"
        case "no-kill", value if nodes == 1 or value == "off":
            return "a job ends with its node"
        case ("propagate", "none") | ("oom-kill-step", "0"):
            return "that is how every job runs"
    return None


def _has_come(time: str) -> bool:
    if "-" in time:
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(time.upper()).astimezone() <= datetime.now().astimezone()
    return re.fullmatch(r"today|now(\+0+[a-z]*)?", time) is not None
