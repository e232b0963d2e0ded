"""What `script` and `output` mean, whichever executor runs the job. Both follow sbatch."""

import re
from pathlib import PurePosixPath

from fairgpu.errors import BadInput
from fairgpu.executors.base import Launch

_FIELD = re.compile(r"%([0-9]*)(.?)", re.DOTALL)
_LETTERS = "jAaxuNnJst%"
_NOT_AN_ARRAY = 4294967294  # what Slurm makes of %a
_WIDEST = 10


def script_name(launch: Launch) -> str:
    """The copy keeps the original's name where it can, since tracebacks show it."""
    name = PurePosixPath(launch.command[0]).name
    return name if re.fullmatch(r"\w[-\w.]{0,100}", name, re.ASCII) else "script"


def command_line(launch: Launch, script_folder: str) -> list[str]:
    """We read the #! line, as the kernel would, so that the copy may lie where nothing can be executed."""
    if launch.script is None:
        return list(launch.command)
    first = launch.script.partition("\n")[0]
    interpreter = first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []
    return [*(interpreter or ["/bin/sh"]), f"{script_folder}/{script_name(launch)}", *launch.command[1:]]


def check_output(pattern: str | None) -> None:
    if pattern is None:
        return
    for field in _FIELD.finditer(pattern):
        if not field[2] or field[2] not in _LETTERS:
            raise BadInput(f"--output does not know {field[0][:20]!r}: use %j, %A, %a, %x, %u, %N, or %% for a %")
    if pattern.rpartition("/")[2] in ("", ".", ".."):
        raise BadInput(f"--output needs a file, not a folder: write it like {pattern.rstrip('/')[:200]}/%j.out")


def output_path(launch: Launch, rank: int) -> str | None:
    if launch.output is None:
        return None
    node = list(launch.slots)[rank]
    return fill_output(launch.output, launch.id.job, launch.array, launch.name, launch.user, node, rank)


def fill_output(
    pattern: str, job: int, task: tuple[int, int] | None, name: str, user: str, node: str, rank: int
) -> str:
    array, index = task or (job, _NOT_AN_ARRAY)
    numbers = {"j": job, "J": job, "A": array, "a": index, "n": rank, "t": rank}
    words = {"x": name, "u": user, "N": node, "s": "batch", "%": "%"}

    def fill(field: re.Match[str]) -> str:
        width, letter = field.groups()
        if letter in numbers:
            return str(numbers[letter]).zfill(min(int(width or 0), _WIDEST))
        return words.get(letter, field[0]).replace("/", "_")

    return _FIELD.sub(fill, pattern)
