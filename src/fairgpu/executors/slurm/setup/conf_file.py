"""Reads slurm.conf and the files that it includes, so that an edit can leave every other byte as it was."""

import difflib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fairgpu.errors import BadInput, FairgpuError
from fairgpu.files import read_bytes

_LARGEST = 16 << 20
_CODE = re.compile(r"(?:\\.|[^#\\])*\\?", re.DOTALL)  # A comment begins at the first # that is not escaped.
_SETTING = re.compile(r'([\w.]+)\s*[-*+/]?=\s*("[^"]*"|\S+)')
_INCLUDE = re.compile(r"include\s+(\S+)\s*", re.IGNORECASE)
_MANAGED = re.compile(
    r"#.*(ansible[ _]managed|(managed|generated) (by|with|via) (ansible|puppet|chef|salt)|do not (edit|modify))",
    re.IGNORECASE,
)


class Setting(NamedTuple):
    """One `Key=value`. Its numbers are offsets in its file."""

    key: str  # This is in lower case, since Slurm ignores case in keys.
    value: str
    written: str
    start: int
    value_start: int
    end: int


class Line(NamedTuple):
    """One line with its continuations. Its span includes its comment, but not its line break."""

    path: Path
    start: int
    end: int
    settings: tuple[Setting, ...]

    def find(self, key: str) -> Setting | None:
        return next((setting for setting in reversed(self.settings) if setting.key == key), None)


class PartitionLine(NamedTuple):
    line: Line
    inherited: Mapping[str, str]  # These come from the lines with PartitionName=DEFAULT before it.

    @property
    def values(self) -> dict[str, str]:
        return {**self.inherited, **{setting.key: setting.value for setting in self.line.settings}}

    @property
    def state(self) -> str:
        return self.values.get("state", "UP").upper()


class Conf:
    """The files as they are on disk, or as they would be after some edits."""

    def __init__(self, main: Path, texts: Mapping[Path, str] | None = None) -> None:
        self.main, self.texts = main, dict(texts or {})
        self.lines: list[Line] = []
        self._parse(main.resolve(), ())
        self.partitions: dict[str, PartitionLine] = {}
        defaults: dict[str, str] = {}
        for line in self.lines:
            if name := line.find("partitionname"):
                own = tuple(setting for setting in line.settings if setting.start >= name.start)
                found = PartitionLine(line._replace(settings=own), defaults)
                if name.value.upper() == "DEFAULT":
                    defaults = found.values
                else:
                    self.partitions[name.value] = found

    def last_with(self, key: str) -> Line | None:
        return next((line for line in reversed(self.lines) if line.find(key)), None)

    def edited(self, path: Path, start: int, end: int, text: str) -> "Conf":
        return Conf(self.main, self.texts | {path: self.texts[path][:start] + text + self.texts[path][end:]})

    def changed_from(self, old: "Conf") -> list[Path]:
        return [path for path, text in self.texts.items() if text != old.texts[path]]

    def diff_from(self, old: "Conf") -> list[str]:
        lines: list[str] = []
        for path in self.changed_from(old):
            before, after = (conf.texts[path].splitlines() for conf in (old, self))
            lines += difflib.unified_diff(before, after, str(path), str(path), n=1, lineterm="")
        return lines

    def is_managed(self, path: Path) -> bool:
        """Whether the top of the file says that a tool writes it, which would undo an edit."""
        return any(map(_MANAGED.search, self.texts[path].split("\n", 20)[:20]))

    def _parse(self, path: Path, parents: tuple[Path, ...]) -> None:
        if path in parents:
            raise BadInput(f"{path} includes itself: remove that line from {parents[-1]}")
        if path not in self.texts:
            self.texts[path] = _read(path)
        for start, end, code, offsets in _joined_lines(self.texts[path]):
            if included := _INCLUDE.fullmatch(code):
                self._parse((self.main.parent / self._with_cluster(included[1])).resolve(), (*parents, path))
            elif settings := tuple(_setting(found, offsets) for found in _SETTING.finditer(code)):
                self.lines.append(Line(path, start, end, settings))

    def _with_cluster(self, name: str) -> str:
        cluster = (line := self.last_with("clustername")) and line.find("clustername")
        return name.replace("%c", cluster.value.lower()) if cluster else name


def _setting(found: re.Match[str], offsets: list[int]) -> Setting:
    span = offsets[found.start()], offsets[found.start(2)], offsets[found.end() - 1] + 1
    return Setting(found[1].lower(), found[2].strip('"'), found[0], *span)


def _joined_lines(text: str) -> Iterator[tuple[int, int, str, list[int]]]:
    """Yield each line's span, its text without comments and continuations, and the offset of each of its characters."""
    start = at = 0
    code = ""
    offsets: list[int] = []
    for physical in text.split("\n"):
        kept = _CODE.findall(physical)[0].rstrip()
        continues = (len(kept) - len(kept.rstrip("\\"))) % 2
        code += kept[: len(kept) - continues]
        offsets += range(at, at + len(kept) - continues)
        end, at = at + len(physical.rstrip("\r")), at + len(physical) + 1
        if not continues or at > len(text):
            yield start, end, code, offsets
            start, code, offsets = at, "", []


def _read(path: Path) -> str:
    return read_bytes(path, _LARGEST).decode(errors="surrogateescape")


def can_replace(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def save(new: Conf, old: Conf) -> None:
    """Replace the files that differ, unless someone has changed them since `old` was read."""
    paths = new.changed_from(old)
    for path in paths:
        if _read(path) not in (old.texts[path], new.texts[path]):
            raise FairgpuError(f"{path} has changed meanwhile: run the command again")
    for path in paths:
        write_like(path, path, new.texts[path])


def write_like(model: Path, path: Path, text: str) -> None:
    """Write a file in one step, with the owner, mode and security labels of `model`."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".fairgpu-") as folder:
            draft = Path(folder, path.name)
            with draft.open("wb") as file:
                shutil.copystat(model, draft)
                os.fchown(file.fileno(), model.stat().st_uid, model.stat().st_gid)
                file.write(text.encode(errors="surrogateescape"))
                file.flush()
                os.fsync(file)
            draft.replace(path)
    except OSError as error:
        raise FairgpuError(f"cannot write {path}: {error.strerror}. Make the changes to it by hand") from None
