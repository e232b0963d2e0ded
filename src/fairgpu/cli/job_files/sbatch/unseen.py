"""Whether a script that shows no need for Slurm's variables may still read them.

With them unset, `rm -r $SCRATCH/$SLURM_JOB_ID` in some file that it sources would delete everything. So a script goes
without them only if all that it runs, apart from installed programs, can be read now and never names them.
"""

import re
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

from fairgpu.cli.job_files import OF_SLURM
from fairgpu.cli.job_files.sbatch.sources import MOST_FILES, MOST_NAMES, Source, file_names, paths, text_of

_COMPUTED = re.compile(r"[$*?{]")
_LOGIN = re.compile(r"\b(ba|z|k)?sh +(-[a-z]*l|--login)")
_RUN_OTHER_FILES = ("make", "module", "ml")
_PROGRAMS, _SETTINGS = (".py", ".R", ".r", ".jl", ".pl"), (".yaml", ".yml", ".toml", ".json")
_IMPORT = re.compile(r"^[ \t]*(?:from +\.*(\w*)[\w.]* +)?import +([\w., ]*)", re.MULTILINE)


def may_read_variables(sources: list[Source], folder: Path) -> bool:
    if len(sources) >= MOST_FILES or any(_runs_unseen_code(source, folder) for source in sources):
        return True
    files: list[Path] = []
    for source in sources:
        for word in _programs(source) if source.is_file else ():
            found = [path for path in paths(word, folder, Path(source.name).parent) if text_of(path)]
            if not word.endswith(_SETTINGS) and (_COMPUTED.search(word) or not found):
                return True
            files += found
    modules = [
        name.partition(".")[0]
        for source in sources
        for command in (source.commands if source.is_file else ())
        for option, name in pairwise(command.argv)
        if option == "-m"
    ]
    return _names_slurm(files, modules, folder)


def _runs_unseen_code(source: Source, folder: Path) -> bool:
    if _LOGIN.search(source.text):
        return True
    if source.is_file and any(each.program in _RUN_OTHER_FILES or "$" in each.program for each in source.commands):
        return True
    moves = any(command.program in ("cd", "pushd") for command in source.commands)
    programs = {command.argv[0] for command in source.commands if command.argv}
    return any(
        _COMPUTED.search(word)
        or (moves and not word.startswith(("/", "~")))
        or not any(text_of(path) for path in paths(word, folder, Path(source.name).parent))
        for word, is_shell in file_names(source.commands)
        if is_shell or (word in programs and (word.endswith(".sh") or (source.is_file and word.startswith("."))))
    )


def _programs(source: Source) -> Iterator[str]:
    """The words that name programs in other languages, and their settings."""
    if not source.commands:
        yield source.name
    for command in source.commands:
        for before, word in pairwise(["", *command.argv]):
            is_run = (not before and word.startswith(".") and "/" in word) or re.search(r"python[\d.]*$", before)
            if word.endswith(_PROGRAMS + _SETTINGS) or (is_run and not word.startswith("-")):
                yield word.rpartition("=")[2]


def _names_slurm(files: list[Path], modules: list[str], folder: Path) -> bool:
    """In these files, or in the Python modules beside them that they import. Too many to read count as a yes."""
    files = list(dict.fromkeys(files))
    roots = [folder, folder / "src"]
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
    for file in files:  # It grows meanwhile.
        if len(known) >= MOST_NAMES or re.search(OF_SLURM, text := text_of(file)):
            return True
        imports = _IMPORT.findall(text)
        names = [name for package, rest in imports for name in ([package] if package else re.findall(r"\w+", rest))]
        add(names, [file.parent, *roots])
    return False


def _within(package: Path) -> Iterator[Path]:
    try:
        yield from package.rglob("*")
    except OSError:
        return
