"""What git would leave out, with or without a repository. Paths are absolute and in bytes, as git compares them."""

# ruff: noqa: PTH111, PTH113, PTH118, PTH123

import os
import re
import string
import subprocess
from contextlib import suppress
from typing import NamedTuple

from fairgpu.errors import BadInput
from fairgpu.units import format_size

_TOKEN = re.compile(rb"(?:^|(?<=/))\*\*+/|(?<=/)\*\*+\Z|\*|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^]\\])*+\]|\\.|.", re.DOTALL)
_MEMBER = re.compile(rb"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    b"alnum": b"a-zA-Z0-9",
    b"alpha": b"a-zA-Z",
    b"blank": b" \t",
    b"cntrl": b"\0-\x1f\x7f",
    b"digit": b"0-9",
    b"graph": b"!-~",
    b"lower": b"a-z",
    b"print": b" -~",
    b"punct": re.escape(string.punctuation.encode()),
    b"space": b" \t\n\r",
    b"upper": b"A-Z",
    b"xdigit": b"0-9a-fA-F",
}
_NEVER = b"(?!)"
MAX_RULE = 4096  # bytes; no path is longer
MAX_BYTES = 1 << 20


class _Rule(NamedTuple):
    start: int  # where, in a path, the part begins that is below the rule's folder
    pattern: re.Pattern[bytes]
    name_only: bool
    folders_only: bool
    ignores: bool


class Rules(NamedTuple):
    """Those in force in one folder. The last that matches wins."""

    rules: tuple[_Rule, ...] = ()
    tracked: frozenset[bytes] = frozenset()  # added to git in spite of the rules, with the folders that lead there

    def inside(self, folder: bytes) -> "Rules":
        """Another repository, such as a submodule, has only rules of its own."""
        outer = _of_repository(folder) if _is_repository(folder) else self
        return outer._replace(rules=outer.rules + _read(folder + b"/.gitignore", folder))

    def ignores(self, path: bytes, is_folder: bool) -> bool:
        name = path.rpartition(b"/")[2]
        for start, pattern, name_only, folders_only, ignores in reversed(self.rules):
            if (is_folder or not folders_only) and pattern.fullmatch(name if name_only else path[start:]):
                return ignores
        return False


def inherited(folder: bytes) -> Rules:
    """What the folders above say of this one's files, if it lies in a repository that does not ignore it whole."""
    above: list[bytes] = []
    while not _is_repository(above[-1] if above else folder):
        if not (parent := (above[-1] if above else folder).rpartition(b"/")[0]):
            return Rules()
        above.append(parent)
    rules = Rules()
    for outer, inner in reversed(list(zip(above, [folder, *above], strict=False))):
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
    """Nothing, where git is missing or refuses."""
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
    if text.startswith((b"\xff\xfe", b"\xfe\xff")):  # as PowerShell saves it
        text = text.decode("utf-16", errors="replace").encode()
    lines = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").split(b"\n" if b"\n" in text else b"\r")
    return tuple(_rule(line, folder) for line in lines if line.strip(b" ") and not line.startswith(b"#"))


def _rule(line: bytes, folder: bytes) -> _Rule:
    glob = line.rstrip(b" ")
    if glob != line and (len(glob) - len(glob.rstrip(b"\\"))) % 2:
        glob += b" "
    ignores, folders_only = not glob.startswith(b"!"), glob.endswith(b"/")
    glob = glob.removeprefix(b"!").removesuffix(b"/")
    pattern = _pattern(glob.removeprefix(b"/")) if len(glob) <= MAX_RULE else _NEVER
    return _Rule(len(folder) + 1, re.compile(pattern, re.DOTALL), b"/" not in glob, folders_only, ignores)


def _pattern(glob: bytes) -> bytes:
    """Of several stars, all but the last keep their first match, or a rule like `*a*a*a*a*b` could take for ever."""
    blocks, end = [[b""]], b""  # the text between the stars, in the blocks between each `**/` and the next
    for token in (found[0] for found in _TOKEN.finditer(glob)):
        if token in (b"[", b"\\"):  # left open
            return _NEVER
        if token == b"*":
            blocks[-1].append(b"")
        elif not token.startswith(b"**"):
            blocks[-1][-1] += _translate(token)
        elif token.endswith(b"/"):
            blocks.append([b""])
        else:
            end = b".*"
    return _joined([_joined(block, b"[^/]*?") for block in blocks], b"(?:[^/]*/)*?") + end


def _joined(parts: list[bytes], star: bytes) -> bytes:
    if len(parts) == 1:
        return parts[0]
    return parts[0] + b"".join(b"(?>%s%s)" % (star, part) for part in parts[1:-1]) + star + parts[-1]


def _translate(token: bytes) -> bytes:
    if token == b"?":
        return b"[^/]"
    if token.startswith(b"["):
        return _translate_set(token[1:-1])
    return re.escape(token[-1:])


def _translate_set(members: bytes) -> bytes:
    negated = members.startswith((b"!", b"^"))
    ranges = b""
    for name, first, last in _MEMBER.findall(members[negated:]):
        if name and name not in _CLASSES:
            return _NEVER
        ranges += _CLASSES[name] if name else rb"\x%02x-\x%02x" % (first[0], max(first, last)[0])
    return b"(?!/)[%s%s]" % (b"^" * negated, ranges)
