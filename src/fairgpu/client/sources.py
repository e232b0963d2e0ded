"""Find the files that a job's script runs, and whether any of them may read Slurm's variables.

With the variables unset, `rm -r $SCRATCH/$SLURM_JOB_ID` in a sourced file would delete everything. So a script goes
without them only if all that it runs, apart from installed programs, can be read now and never names them.

pathlib and shutil are slow to import, so they are imported only once a command names a file.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice, pairwise
from typing import TYPE_CHECKING

from fairgpu.client.shell_syntax import Command, commands
from fairgpu.client.submitting import ALL_SHELLS, MOST_WORDS, OF_SLURM, SHELLS, first_line, is_for_a_shell, start_of
from fairgpu.units import MAX_SCRIPT

if TYPE_CHECKING:
    from pathlib import Path

ONLY_NAMES = ("echo", "printf", "which", "type", "command", "hash", "alias", "grep", "module", "ml", "[", "[[")
MOST_FILES = 50
MOST_NAMES = 2000
_LONGEST_PATH = 4096


class Source:
    def __init__(self, name: str, text: str, is_file: bool = True, is_profile: bool = False) -> None:
        self.name, self.text, self.is_file = name, text, is_file
        self.is_profile = is_profile  # A file like .bashrc names many commands that the job never runs.

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}" if self.is_file else self.name

    @cached_property
    def commands(self) -> list[Command]:
        return commands(self.text) if is_for_a_shell(self.text, SHELLS) or not self.text.startswith("#!") else []

    @cached_property
    def file_names(self) -> list[tuple[str, bool]]:
        return list(_file_names(self.commands))

    @cached_property
    def expects_slurm(self) -> bool:
        if self.name.endswith((".sbatch", ".slurm")) or re.search(r"(?m)^[ \t]*#SBATCH", self.text):
            return True
        code = re.sub(r"(?m)^[ \t]*#.*", "", self.text)
        return re.search(r"\$\{?SLURM_" if self.is_profile else OF_SLURM, code) is not None


@lru_cache(maxsize=1)
def command_source(*words: str) -> Source:
    """The command line asks about a command, and then the client does. A sweep may repeat one too."""
    return Source("the command", shlex.join(words), is_file=False)


def needs_variables(words: Sequence[str], folder: str) -> bool:
    """Whether the command, or anything that it runs, may use Slurm's variables or commands."""
    sources = with_those_it_runs(command_source(*words), folder)
    return any(source.expects_slurm for source in sources) or may_read_variables(sources, folder)


def all_commands(sources: list[Source]) -> Iterator[tuple[Source, Command]]:
    return ((source, command) for source in sources if not source.is_profile for command in source.commands)


def with_those_it_runs(main: Source, folder: str) -> list[Source]:
    """The script, followed by the shell files that it sources or runs, directly or not."""
    if not main.file_names:
        return [main]
    from pathlib import Path

    sources, seen, changes_modes = [main], {Path(main.name)}, False
    for source in sources:  # The list grows as the loop runs.
        changes_modes |= "chmod" in source.text
        for word, is_shell in source.file_names:
            for path in paths(word, folder, source):
                if path in seen or len(sources) >= MOST_FILES:
                    continue
                if (is_shell or path.suffix == ".sh" or _may_run(path, changes_modes)) and (text := text_of(path)):
                    seen.add(path)
                    is_profile = source.is_profile or path.name.startswith(".") or path.is_relative_to("/etc")
                    sources.append(Source(str(path), text, is_profile=is_profile))
        if _are_too_many(sources):
            break
    return sources


def _may_run(path: Path, changes_modes: bool) -> bool:
    """A shell script that cannot be executed is only an argument, such as a template for `sed`."""
    return (changes_modes or os.access(path, os.X_OK)) and is_for_a_shell(first_line(path))


def _are_too_many(sources: list[Source]) -> bool:
    """Whether there may be more files than were read."""
    return len(sources) >= MOST_FILES or sum(len(source.file_names) for source in sources) >= MOST_NAMES


def _file_names(found: list[Command]) -> Iterator[tuple[str, bool]]:
    """Each word that may name a shell file that runs in this job, and whether a shell is told to read it."""
    names: dict[str, bool] = {}
    for command in found:
        argv = command.argv
        if not argv or command.program in ("sbatch", "fairgpu", "cp", "mv", "cat", "chmod", "rm", "echo", "[", "[["):
            continue
        is_next = False
        for place, word in enumerate(argv):
            if re.fullmatch(r"-[a-z]*c", word):  # Code follows, and not a file.
                is_next = False
            elif not word.startswith("-"):
                # A program may come anywhere, after a wrapper such as `taskset -c 0`.
                if is_next or word.endswith(".sh") or (place < MOST_WORDS and "/" in word):
                    names[word] = is_next or names.get(word, False)
                is_next = word.rpartition("/")[2] in ALL_SHELLS or (place == 0 and word in ("source", "."))
    yield from list(names.items())[:MOST_NAMES]


def paths(word: str, folder: str, source: Source) -> list[Path]:
    """Where a word may point. A computed folder, as in `$(dirname "$0")/env.sh`, may be the job's or the script's."""
    import shutil
    from pathlib import Path

    if len(word) > _LONGEST_PATH:
        return []
    word = os.path.expandvars(os.path.expanduser(word) if word.isprintable() else "")  # noqa: PTH111
    name = re.sub(r".*\$[^/]*/", "", word)
    on_path = None if "/" in name else shutil.which(name)
    places = [Path(folder, name), Path(source.name).parent / name] + ([Path(on_path)] if on_path else [])
    return list(dict.fromkeys(places))


def text_of(path: Path) -> str:
    data = start_of(path, MAX_SCRIPT)
    return "" if b"\0" in data else data.decode("utf-8-sig", "replace")


_COMPUTED = re.compile(r"[$*?{]")
_LOGIN = re.compile(r"\b(ba|z|k)?sh +(-[a-z]*l|--login)")
_RUN_OTHER_FILES = ("make", "module", "ml")
_PROGRAMS, _SETTINGS = (".py", ".R", ".r", ".jl", ".pl"), (".yaml", ".yml", ".toml", ".json")
_IMPORT = r"(?m)^[ \t]*(?:from +\.*(\w*)[\w.]* +)?import +([\w., ]*)"


def may_read_variables(sources: list[Source], folder: str) -> bool:
    if _are_too_many(sources) or any(_runs_unseen_code(source, folder) for source in sources):
        return True
    files: list[Path] = []
    for source in sources:
        for word in _programs(source) if source.is_file else ():
            found = [path for path in paths(word, folder, source) if text_of(path)]
            if not word.endswith(_SETTINGS) and (_COMPUTED.search(word) or not found):
                return True
            files += found
        for word, _ in source.file_names if source.is_file else ():
            files += filter(_is_for_another_interpreter, paths(word, folder, source))
    modules = [
        name.partition(".")[0]
        for source in sources
        for command in (source.commands if source.is_file else ())
        for option, name in pairwise(command.argv)
        if option == "-m"
    ]
    return bool(files or modules) and _names_slurm(files, modules, folder)


def _runs_unseen_code(source: Source, folder: str) -> bool:
    if _LOGIN.search(source.text):
        return True
    if source.is_file and any(each.program in _RUN_OTHER_FILES or "$" in each.program for each in source.commands):
        return True
    if not source.file_names:
        return False
    moves = any(command.program in ("cd", "pushd") for command in source.commands)
    programs = {command.argv[0] for command in source.commands if command.argv}
    return any(
        _COMPUTED.search(word)
        or (moves and not word.startswith(("/", "~")))
        or not any(text_of(path) for path in paths(word, folder, source))
        for word, is_shell in source.file_names
        if is_shell or (word in programs and (word.endswith(".sh") or (source.is_file and word.startswith("."))))
    )


def _is_for_another_interpreter(path: Path) -> bool:
    return (line := first_line(path)).startswith("#!") and not is_for_a_shell(line)


def _programs(source: Source) -> Iterator[str]:
    """The words that name programs in other languages, and their settings."""
    if not source.commands:
        yield source.name
    for command in source.commands:
        for before, word in pairwise(["", *command.argv]):
            is_run = (not before and word.startswith(".") and "/" in word) or re.search(r"python[\d.]*$", before)
            if word.endswith(_PROGRAMS + _SETTINGS) or (is_run and not word.startswith("-")):
                yield word.rpartition("=")[2]


def _names_slurm(files: list[Path], modules: list[str], folder: str) -> bool:
    """Whether these files, or the local modules that they import, mention Slurm. Too many to read count as a yes."""
    from pathlib import Path

    files = list(dict.fromkeys(files))
    roots = [Path(folder), Path(folder, "src")]
    known = set(files)
    looked_for: set[Path] = set()

    def add(names: list[str], roots: list[Path]) -> None:
        for module in {root / name for root in roots for name in names if name.isidentifier()} - looked_for:
            looked_for.add(module)
            for path in (module.with_suffix(".py"), *islice(_within(module), MOST_NAMES)):
                if path not in known and (path.parent != module.parent or text_of(path)):
                    known.add(path)
                    files.extend([path] if path.suffix == ".py" else [])

    add(modules, roots)
    for file in files:  # The list grows as the loop runs.
        if len(known) >= MOST_NAMES or re.search(OF_SLURM, text := text_of(file)):
            return True
        imports = re.findall(_IMPORT, text)
        names = [name for package, rest in imports for name in ([package] if package else re.findall(r"\w+", rest))]
        add(names, [file.parent, *roots])
    return False


def _within(package: Path) -> Iterator[Path]:
    with suppress(OSError):
        yield from package.rglob("*")
