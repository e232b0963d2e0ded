"""A job's script, and the shell files that it sources or runs."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fairgpu.cli.job_files import OF_SLURM, SHELLS, is_for_a_shell
from fairgpu.cli.job_files.sbatch.shell import Command, commands
from fairgpu.wire import MAX_SCRIPT

MOST_FILES = 50
MOST_NAMES = 2000
_LONGEST_PATH = 4096


@dataclass
class Source:
    name: str
    text: str
    is_file: bool = True
    is_profile: bool = False  # A file like .bashrc names many commands that the job never runs.

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}" if self.is_file else self.name

    @cached_property
    def commands(self) -> list[Command]:
        return commands(self.text) if is_for_a_shell(self.text) or not self.text.startswith("#!") else []

    @property
    def expects_slurm(self) -> bool:
        if self.name.endswith((".sbatch", ".slurm")) or re.search(r"(?m)^[ \t]*#SBATCH", self.text):
            return True
        code = re.sub(r"(?m)^[ \t]*#.*", "", self.text)
        return re.search(r"\$\{?SLURM_" if self.is_profile else OF_SLURM, code) is not None


def with_those_it_runs(main: Source, folder: Path) -> list[Source]:
    sources, seen = [main], {Path(main.name)}
    for source in sources:  # It grows meanwhile.
        for word, is_shell in file_names(source.commands):
            for path in paths(word, folder, Path(source.name).parent):
                if path not in seen and len(sources) < MOST_FILES and len(seen) < MOST_NAMES:
                    seen.add(path)
                    text = text_of(path)
                    if text and (is_shell or is_for_a_shell(text) or path.suffix == ".sh"):
                        is_profile = source.is_profile or path.name.startswith(".") or path.is_relative_to("/etc")
                        sources.append(Source(str(path), text, is_profile=is_profile))
    return sources


def file_names(found: list[Command]) -> Iterator[tuple[str, bool]]:
    """Each word that may name a shell file that runs in this job, and whether a shell is told to read it."""
    names = {}
    for command in found:
        argv = command.argv
        if not argv or command.program in ("sbatch", "fairgpu", "cp", "mv", "cat", "chmod", "rm", "echo", "[", "[["):
            continue
        is_next = False
        for place, word in enumerate(argv):
            if re.fullmatch(r"-[a-z]*c", word):  # Code follows, and not a file.
                is_next = False
            elif not word.startswith("-"):
                if is_next or word.endswith(".sh") or (place == 0 and "/" in word):
                    names[word] = is_next
                is_next = word.rpartition("/")[2] in SHELLS or (place == 0 and word in ("source", "."))
    yield from list(names.items())[:MOST_NAMES]


def paths(word: str, *folders: Path) -> list[Path]:
    """A folder that only the job will know, as in `$(dirname "$0")/env.sh`, is taken for one of `folders`."""
    if len(word) > _LONGEST_PATH:
        return []
    word = os.path.expandvars(os.path.expanduser(word) if word.isprintable() else "")  # noqa: PTH111
    name = re.sub(r".*\$[^/]*/", "", word)
    on_path = None if "/" in name else shutil.which(name)
    return [folder / name for folder in folders] + ([Path(on_path)] if on_path else [])


def text_of(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                data = file.read(MAX_SCRIPT)
            return "" if b"\0" in data else data.decode("utf-8-sig", "replace")
    return ""
