"""Sends updates to Slurm. Its exit status proves nothing either way, so callers read the result back."""

import re
from collections.abc import Iterable, Mapping

from fairgpu.executors.slurm import commands

# scontrol takes the quotes in its input as part of a value, so only such words can be piped.
_PLAIN = re.compile(r"[\w=:;,.+/\[\]-]*", re.ASCII)
_LONGEST_LINE = 4000

Update = Mapping[str, str]  # Its first setting is JobId or PartitionName.


def send(updates: Iterable[Update]) -> str:
    """Apply the updates in order, in few processes, and return Slurm's complaints. Raise Unavailable if it hangs."""
    complaints: list[str] = []
    lines: list[str] = []

    def run(*words: str, input: str = "") -> None:
        try:
            commands.run("scontrol", *words, input=input)
        except commands.Refused as error:
            complaints.append(str(error).removeprefix("scontrol failed: "))

    def flush() -> None:
        if lines:
            run(input="".join(lines))
            lines.clear()

    for update in updates:
        words = ["update", *(f"{name}={value}" for name, value in update.items())]
        if all(map(_PLAIN.fullmatch, words)) and len(line := " ".join(words)) < _LONGEST_LINE:
            lines.append(f"{line}\n")
        else:
            flush()
            run(*words)
    flush()
    return "\n".join(complaints)
