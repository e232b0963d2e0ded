"""Split a shell script into commands, as far as that is possible without running it."""

import re
from typing import NamedTuple

from fairgpu.client.submitting import SHELLS

_ANYWHERE = r"""(?P<escape>\\.) | (?P<quote>") | (?P<literal>\$\(\([^\n]{0,300}?\)\) | \$\{[^{}\n]{0,300}\})"""
_QUOTED = re.compile(rf"""{_ANYWHERE} | (?P<open>\$\(|`) | (?P<text>[^\\"$`]+|.)""", re.VERBOSE | re.DOTALL)
_UNQUOTED = re.compile(
    rf"""{_ANYWHERE} | (?P<open>[$<>]\(|`) | '(?P<single>[^']*)' | (?P<sum>\(\([^\n]{{0,300}}?\)\))
    | (?P<comment>(?<![^\s;&|(])\#[^\n]*) | <<-?[ \t]*['"\\]?(?P<document>[\w.-]+)['"]?
    | (?P<redirect>(?<!\S)[0-9][<>]+&?|&?[<>]+[&|]?) | (?P<end>&&|\|\||[;&|()\n]) | (?P<space>[ \t]+)
    | (?P<text>[\w/.=-]+|.)""",
    re.VERBOSE | re.DOTALL,
)
_BEFORE_A_PROGRAM = re.compile(
    r"if|then|elif|else|while|until|do|[!{]|(/usr/bin/)?(time|env)|exec|nohup|nice|timeout|stdbuf|setsid|eval"
    r"|\w+\+?=.*|-.*|[0-9][0-9.]*[smhd]?",
    re.DOTALL,
)
_ONLY_SHOW = ("awk", "cat", "column", "cut", "egrep", "grep", "head", "sed", "sort", "tail", "tee", "tr", "uniq", "wc")


class Command(NamedTuple):
    """One command. Its words are unquoted but not expanded, and `end` is the operator after it, such as `||`."""

    line: int
    words: list[str]
    end: str
    is_used: bool  # Its output goes to a variable, a file or a program that acts on it, or it is a condition.
    is_piped: bool = False

    @property
    def argv(self) -> list[str]:
        """The words from the program on, skipping keywords, assignments and wrappers like `time`."""
        start = next((i for i, word in enumerate(self.words) if not _BEFORE_A_PROGRAM.fullmatch(word)), None)
        return [] if start is None else self.words[start:]

    @property
    def program(self) -> str:
        return argv[0].rpartition("/")[2] if (argv := self.argv) else ""


class _Frame:
    """The parser's state in the script itself, or in one command substitution."""

    def __init__(self, opener: str = "") -> None:
        self.opener = opener
        self.line = self.depth = 0
        self.words: list[str] = []
        self.word: str | None = None
        self.in_quotes = self.is_redirected = False
        self.redirection = ""  # The next word is its target.

    def add(self, text: str, line: int) -> None:
        self.word, self.line = (self.word or "") + text, self.line or line

    def end_word(self) -> None:
        if self.word is not None:
            self.words += [] if self.redirection else [self.word]
            self.is_redirected |= self.redirection.lstrip("1&")[:1] == ">" and self.word not in ("/dev/null", "2")
            self.word, self.redirection = None, ""

    def end_command(self, end: str) -> list[Command]:
        self.end_word()
        is_condition = self.words[:1] in (["if"], ["elif"], ["while"], ["until"])
        command = Command(self.line, self.words, end, bool(self.opener) or self.is_redirected or is_condition)
        self.words, self.line, self.is_redirected = [], 0, False
        # A word before a parenthesis names a function, or a branch of `case`.
        is_a_name = end == "(" or (end == ")" and not self.depth and not self.opener)
        return [command] if command.words and not is_a_name else []


def commands(text: str) -> list[Command]:
    """Comments and here-documents are skipped. The code that is passed to `bash -c` or `trap` is split too."""
    found: list[Command] = []
    for command in reversed(_commands(text)):
        if command.end == "|" and found:  # A pipeline's output goes wherever its last command's does.
            reader = found[-1]
            is_used = command.is_used or reader.is_used or reader.end == "&&" or reader.program not in _ONLY_SHOW
            command = command._replace(end=reader.end, is_used=is_used, is_piped=True)
        for code in _code_in(command):
            found += [each._replace(line=command.line + each.line - 1) for each in reversed(_commands(code))]
        found.append(command)
    return found[::-1]


def _code_in(command: Command) -> list[str]:
    argv = command.argv
    if command.program == "trap":
        return argv[1:2]
    return [
        code
        for shell, option, code in zip(argv, argv[1:], argv[2:], strict=False)
        if shell.rpartition("/")[2] in SHELLS and re.fullmatch(r"-[a-z]*c", option)
    ]


def _commands(text: str) -> list[Command]:
    found: list[Command] = []
    frames, documents, place, line = [_Frame()], [], 0, 1
    while token := (_QUOTED if frames[-1].in_quotes else _UNQUOTED).match(text, place):
        frame, kind, piece, place = frames[-1], token.lastgroup, token[0], token.end()
        closes = piece == ("`" if frame.opener == "`" else ")") and not (frame.in_quotes or frame.depth)
        if closes and frame.opener:
            found += frames.pop().end_command(piece)
        elif kind == "open":
            frame.add("$()", line)
            frames.append(_Frame(piece))
        elif kind == "end":
            found += frame.end_command(piece)
            frame.depth = max(frame.depth + (piece == "(") - (piece == ")"), 0)
        elif kind == "document":
            documents.append(token["document"])
        else:
            _add(frame, kind, piece, line)
        while kind == "end" and piece == "\n" and documents:
            last = re.compile(rf"^\t*{re.escape(documents.pop(0))}$", re.MULTILINE).search(text, place)
            place = last.end() if last else len(text)
        line += text.count("\n", token.start(), place)
    return found + [command for frame in frames for command in frame.end_command("")]


def _add(frame: _Frame, kind: str | None, piece: str, line: int) -> None:
    if kind in ("space", "redirect"):
        frame.end_word()
        if kind == "redirect":
            frame.redirection = piece
    elif kind == "quote":
        frame.in_quotes = not frame.in_quotes
        frame.add("", line)
    elif kind != "comment" and piece != "\\\n":
        frame.add({"escape": piece[1:], "single": piece[1:-1]}.get(kind or "", piece), line)
