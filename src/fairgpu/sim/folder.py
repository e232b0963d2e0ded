"""Checks the folder given with --out, for every command that writes a scenario or its results."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fairgpu.errors import BadInput, FairgpuError


def prepare_folder(folder: Path, names: Iterable[str], *, replace: bool = True) -> None:
    """Makes the folder and checks that these files can be written, so that a long run does not fail at its end."""
    path = folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        for path in (folder / name for name in names):
            if path.exists():
                if not replace:
                    raise BadInput(f"{path} already exists: remove it, or choose another folder with --out")
                path.open("a").close()
    except OSError as error:
        why = "a file has that name" if isinstance(error, FileExistsError) else (error.strerror or "").lower()
        raise BadInput(f"cannot write to {path}: {why}. Choose another folder with --out") from None


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FairgpuError(f"cannot write to {folder}: {error.strerror}. Choose another folder with --out") from None
