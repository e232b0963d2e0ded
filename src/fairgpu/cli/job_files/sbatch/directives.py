"""Finding the `#SBATCH` lines of a script, and splitting them into options as sbatch does."""

import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import NamedTuple, TypeVar

from fairgpu.errors import BadInput

T = TypeVar("T")

MAX_DIRECTIVES = 1000
MAX_LINE = 10_000

# Every option of sbatch, since an abbreviation must be unique among all of them. `A/` gives the short form.
# A name that ends in `=` needs a value, and one that ends in `?` may have one.
_SPELLINGS = """
    A/account= acctg-freq= a/array= batch= bb= bbf= b/begin= D/chdir= cluster-constraint= M/clusters= comment=
    consolidate-segments C/constraint= container= container-id= contiguous S/core-spec= cores-per-socket= cpu-freq=
    cpus-per-gpu= c/cpus-per-task= deadline= delay-boot= d/dependency= m/distribution= e/error= x/exclude= exclusive?
    export= export-file= extra= B/extra-node-info= get-user-env? gid= gpu-bind= gpu-freq= G/gpus= gpus-per-node=
    gpus-per-socket= gpus-per-task= gres= gres-flags= h/help hint= H/hold ignore-pbs i/input= J/job-name=
    kill-on-invalid-dep= L/licenses= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus=
    network= nice? k/no-kill? no-requeue F/nodefile= w/nodelist= N/nodes= n/ntasks= ntasks-per-core= ntasks-per-gpu=
    ntasks-per-node= ntasks-per-socket= oom-kill-step? open-mode= o/output= O/overcommit s/oversubscribe parsable
    p/partition= power= prefer= priority= profile= propagate? q/qos= Q/quiet reboot requeue reservation= segment=
    signal= sockets-per-node= spread-job stepmgr switches= test-only thread-spec= threads-per-core= t/time= time-min=
    tmp= tres-bind= tres-per-task= uid= usage use-min-nodes v/verbose V/version W/wait wait-all-nodes= wckey= wrap=
"""
_OPTIONS = re.findall(r"(?:(\w)/)?([\w-]+)([=?]?)", _SPELLINGS)
_TAKES = {name: takes for _, name, takes in _OPTIONS}
_SHORT = {letter: name for letter, name, _ in _OPTIONS if letter}
_OLD_NAMES = {"workdir": "chdir", "tasks": "ntasks", "tasks-per-node": "ntasks-per-node", "cluster": "clusters"}

# Templates leave these blank, and sbatch lets them.
_MAY_BE_BLANK = "account comment constraint dependency exclude job-name mail-type mail-user nodelist partition qos"

_PIECE = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|(.)""", re.DOTALL)


class Directive(NamedTuple):
    """One option, under its full long name."""

    name: str
    value: str
    filename: str
    line: int

    def error(self, problem: str) -> BadInput:
        return BadInput(f"{self.filename}, line {self.line}: --{self.name}: {problem}")

    def read(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.value)
        except BadInput as error:
            raise self.error(str(error)) from None


class Header:
    """The options that a script gives, and what its user should be told about them."""

    def __init__(self, text: str, filename: str) -> None:
        self.filename = filename
        self.unused: list[Directive] = []
        self.remarks: list[tuple[int, str]] = []  # by line; 0 for the whole script
        self._read(text.split("\n"))
        self.is_slurms = bool(self.unused)

    def take_all(self, name: str) -> list[Directive]:
        found = [each for each in self.unused if each.name == name]
        self.unused = [each for each in self.unused if each.name != name]
        return found

    def take(self, name: str) -> Directive | None:
        """Of an option that is given twice, the later counts."""
        found = self.take_all(name)
        for earlier in found[:-1]:
            if earlier.value != found[-1].value:
                self.ignore(earlier, "a later one replaces it")
        if found and _TAKES[name] == "=" and not found[-1].value:
            self.ignore(found[-1], "it has no value")
            return None
        return found[-1] if found else None

    def remark(self, directive: Directive, text: str) -> None:
        self.remarks.append((directive.line, text))

    def ignore(self, directive: Directive, why: str = "") -> None:
        value = f"={directive.value[:60]}" if directive.value else ""
        self.remark(directive, f"ignoring --{directive.name[:60]}{value}" + (f": {why}" if why else ""))

    def _read(self, lines: list[str]) -> None:
        first_command = 0
        for number, line in enumerate(lines, 1):
            bare = line.strip()
            if line.startswith("#SBATCH") and not first_command:
                self.unused += _directives(line.removeprefix("#SBATCH"), self.filename, number)
            elif why := _why_unread(line, first_command):
                self.remarks.append((number, f"ignoring {bare[:60]!r}: {why}"))
            elif bare and not bare.startswith("#"):
                first_command = first_command or number
            if len(self.unused) + len(self.remarks) > MAX_DIRECTIVES:
                raise BadInput(f"{self.filename}, line {number}: this is past the limit of {MAX_DIRECTIVES:,} options")


def _why_unread(line: str, first_command: int) -> str | None:
    """For a line that looks like a directive, and was not plainly commented out."""
    if re.match(r"#(PBS|BSUB|SLURM)\s+-", line):
        return "only #SBATCH lines are read"
    if not re.match(r"\s*#SBATCH\s*-", line, re.IGNORECASE):
        return None
    if first_command:
        return f"as in Slurm, directives end at the first command, on line {first_command}"
    return "as in Slurm, #SBATCH must be in capitals and begin its line"


def _directives(text: str, filename: str, line: int) -> list[Directive]:
    try:
        return [Directive(name, value, filename, line) for name, value in _options(_words(text))]
    except BadInput as error:
        raise BadInput(f"{filename}, line {line}: {error}") from None


def _words(text: str) -> list[str]:
    """Unlike in a shell, `#` starts a comment even inside a word, and `\\` escapes even in single quotes."""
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


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    while words:
        word = words.pop(0)
        if word.lower() in ("hetjob", "packjob", ":"):
            raise BadInput("a job has one shape on all its nodes: submit each part of this one as a job of its own")
        if word.startswith("--") and word[2:3].isalpha():
            yield _long(word, words)
        elif word.startswith("-") and word[1:2].isalpha():
            yield from _short(word, words)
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
    if name not in _TAKES:  # a site's own option, which may or may not take a value
        return name, rest.pop(0) if not equals and rest and not rest[0].startswith("-") else value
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
    fitting = [name for name in _TAKES if name.startswith(written)]
    if len(fitting) > 1:
        raise BadInput(f"--{written} could mean {', '.join('--' + name for name in fitting)}: write it in full")
    if not fitting and (near := _nearest(written)):
        raise BadInput(f"sbatch has no option {'--' + written[:60]!r}. Did you mean --{near}?")
    return fitting[0] if fitting else written


def _nearest(written: str) -> str | None:
    """Ignoring a slip of the hand would run another job than was meant."""
    word = written[:60].lower().replace("_", "-")
    slips = {"memory": "mem", "name": "job-name", "timeout": "time", "walltime": "time"}
    return slips.get(word) or next(iter(get_close_matches(word, _TAKES, n=1, cutoff=0.75)), None)
