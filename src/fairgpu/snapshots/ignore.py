"""Which files git would ignore, with or without a repository. Paths are absolute and in bytes."""

# ruff: noqa: PTH111, PTH113, PTH118, PTH123

import os
import re
import subprocess
import warnings
from codecs import BOM_UTF8
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from fairgpu.errors import BadInput
from fairgpu.units import format_size

# pathspec lacks these classes, which git allows inside brackets.
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": " \t",
    "cntrl": "\0-\x1f\x7f",
    "digit": "0-9",
    "graph": '"-~!',
    "lower": "a-z",
    "print": " -~",
    "punct": ":-@!-.[-`{-~",
    "space": " \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_BRACKETS = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|[^]])*+\]")
MAX_RULE = 4096  # bytes; no path is longer
MAX_BYTES = 1 << 20


class _Rule(NamedTuple):
    start: int  # where, in a path, the part begins that is below the rule's folder
    pattern: re.Pattern[str]
    name_only: bool
    folders_only: bool
    ignores: bool


class Rules(NamedTuple):
    """The ignore rules in force in one folder. The last rule that matches wins."""

    rules: tuple[_Rule, ...] = ()
    tracked: frozenset[bytes] = frozenset()  # added to git in spite of the rules, with the folders that lead there

    def inside(self, folder: bytes) -> "Rules":
        """The rules in a subfolder. Another repository, such as a submodule, has only its own."""
        outer = _of_repository(folder) if _is_repository(folder) else self
        return outer._replace(rules=outer.rules + _read(folder + b"/.gitignore", folder))

    def ignores(self, path: bytes, is_folder: bool) -> bool:
        text = _characters(path)
        name = text.rpartition("/")[2]
        for start, pattern, name_only, folders_only, ignores in reversed(self.rules):
            if (is_folder or not folders_only) and pattern.fullmatch(f"./{name if name_only else text[start:]}/."):
                return ignores
        return False


def inherited(folder: bytes) -> Rules:
    """The rules from the folders above this one. There are none outside a repository, or if they ignore this folder."""
    lineage = [folder]
    while not _is_repository(lineage[0]):
        if not (parent := lineage[0].rpartition(b"/")[0]):
            return Rules()
        lineage.insert(0, parent)
    rules = Rules()
    for outer, inner in pairwise(lineage):
        rules = rules.inside(outer)
        if rules.ignores(inner, True):
            rules = Rules()
    return rules


def _is_repository(folder: bytes) -> bool:
    return os.path.lexists(folder + b"/.git")


def _of_repository(top: bytes) -> Rules:
    config = os.environb.get(b"XDG_CONFIG_HOME") or os.path.expanduser(b"~/.config")
    personal = _git(top, "config", "--path", "core.excludesFile") or config + b"/git/ignore"
    local = _git(top, "rev-parse", "--git-path", "info/exclude") or b".git/info/exclude"
    tracked = set()
    for path in _git(top, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard").split(b"\0"):
        while path:
            tracked.add(top + b"/" + path)
            path = path.rpartition(b"/")[0]
    return Rules(_read(os.path.join(top, personal), top) + _read(os.path.join(top, local), top), frozenset(tracked))


def _git(top: bytes, *words: str) -> bytes:
    """The output of a git command, which is empty if git is missing or fails."""
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    with suppress(OSError):
        command = ["git", "-c", "core.fsmonitor=", *words]
        result = subprocess.run(command, cwd=top, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        return result.stdout.removesuffix(b"\n") if result.returncode == 0 else b""
    return b""


def _read(file: bytes, folder: bytes) -> tuple[_Rule, ...]:
    if not os.path.isfile(file):
        return ()
    with open(file, "rb") as source:
        text = source.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise BadInput(
            f"{os.fsdecode(file)} is larger than the limit of {format_size(MAX_BYTES)}: ignore whole folders"
        )
    if b"\0" in text:  # Git would disregard every rule, and the files would be sent unnoticed.
        raise BadInput(f"{os.fsdecode(file)} is not text that git can read: save it as UTF-8")
    lines = _characters(text.removeprefix(BOM_UTF8)).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return tuple(rule for line in lines if (rule := _rule(line, folder)))


def _characters(data: bytes) -> str:
    """One character for each byte, since git compares bytes."""
    return data.decode("ascii", "surrogateescape")


def _rule(line: str, folder: bytes) -> _Rule | None:
    """None for a blank line, a comment, or a pattern that is malformed and so matches nothing in git."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    glob = line.rstrip(" ")
    if glob != line and (len(glob) - len(glob.rstrip("\\"))) % 2:  # A backslash keeps the space that follows it.
        glob += " "
    if not glob or glob.startswith("#") or len(glob) > MAX_RULE:
        return None
    ignores, folders_only = not glob.startswith("!"), glob.endswith("/")
    glob = glob.removeprefix("!").removesuffix("/")
    name_only = "/" not in glob
    glob = _BRACKETS.sub(_for_pathspec, glob.removeprefix("/"))
    # pathspec would also match what is below a path, which git decides folder by folder. So pattern and path both get
    # a `.` at each end, and must match in full.
    glob = re.sub(r"/\*\*$", "/**/*", re.sub(r"\*{3,}", "**", f"./{glob}")) + "/."
    with suppress(ValueError, re.error), warnings.catch_warnings(action="ignore"):
        if regex := GitIgnoreSpecPattern.pattern_to_regex(glob)[0]:
            regex = re.sub(r"\[\^(?!/\])", "(?!/)[^", regex)  # In git, not even `[!a]` matches a slash.
            pattern = re.compile(_without_backtracking(regex), re.DOTALL)
            return _Rule(len(folder) + 1, pattern, name_only, folders_only, ignores)
    return None


def _for_pathspec(found: re.Match[str]) -> str:
    """Rewrites what git allows inside brackets and pathspec does not: classes, slashes and backward ranges."""
    if not found[0].startswith("["):
        return found[0]
    text = re.sub(r"\[:(\w+):\]", lambda name: _CLASSES.get(name[1], "\0"), found[0]).replace("/", "\0")
    return re.sub(r"(?!^)(.)-([^]])", lambda span: span[0] if span[1] <= span[2] else span[1], text)


def _without_backtracking(regex: str) -> str:
    """Makes each star but the last keep its first match. Otherwise a rule like `*a*a*a*a*b` could take for ever."""

    def joined(parts: list[str], star: str) -> str:
        middle = "".join(f"(?>{star}{part})" for part in parts[1:-1])
        return parts[0] if len(parts) == 1 else parts[0] + middle + star + parts[-1]

    blocks = regex.replace("(?:/.+)?", "(?=/)(?:/.+)?").split("(?:/.+)?")  # which is how pathspec writes `/**`
    return joined([joined(block.split("[^/]*"), "[^/]*?") for block in blocks], "(?:/[^/]+)*?")
