"""Makes a job's Python import from the copy of its snapshot, and not from the folder of which that was taken.

PYTHONPATH and `pip install -e` both lead to that folder. Only the interpreter itself knows its environment, which a
script may activate, so this file is put on the job's PYTHONPATH. It lies in WORK/python, beside a file that names the
folder. It runs in any Python 3, and imports nothing that has not been loaded already.
"""

import os
import sys


def _run_the_next(here: str) -> None:
    """Run any other sitecustomize.py on the path, which this file would otherwise hide."""
    sys.path[:] = [path for path in sys.path if path != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


def _redirect(here: str) -> None:
    with open(os.path.join(here, "origin"), "rb") as file:
        origin = os.path.join(os.path.realpath(os.fsdecode(file.read())), "")
    copy = os.path.join(os.path.realpath(os.path.dirname(here)), "files", "")
    prefixes = (os.path.join(os.path.realpath(prefix), "") for prefix in (sys.prefix, sys.base_prefix))
    spared = (copy, *(prefix for prefix in prefixes if prefix.startswith(origin) and prefix != origin))

    def frozen(path: str) -> str:
        """What the snapshot left out stays where it is, and so does Python's own environment."""
        real = os.path.join(os.path.realpath(path), "")
        if not os.path.isabs(path) or not real.startswith(origin) or real.startswith(spared):
            return path
        twin = os.path.normpath(copy + real[len(origin) :])
        return twin if os.path.exists(twin) or os.path.exists(twin + ".py") else path

    sys.path[:] = map(frozen, sys.path)
    for name, finder in list(sys.modules.items()):
        if name.startswith("__editable___"):  # setuptools lists each package's place in such a module.
            places = getattr(finder, "MAPPING", {})
            places.update({package: frozen(path) for package, path in places.items()})
            for paths in getattr(finder, "NAMESPACES", {}).values():
                paths[:] = map(frozen, paths)


if __name__ == "sitecustomize":
    try:
        _run_the_next(os.path.dirname(__file__))
    finally:
        _redirect(os.path.dirname(__file__))
