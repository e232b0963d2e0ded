"""python -m tests.faults.planted [BUG...]: plant each bug in a copy of the repository, and see that a test fails."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.faults.planted.bugs import BUGS, NO_VERIFIER

ROOT = Path(__file__).parents[3]
PATIENCE = 1800  # seconds


def first_failure(tests, *bugs):
    """The test that fails with those bugs in place, and its complaint. None if all pass."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for part in ("src", "tests"):
            shutil.copytree(ROOT / part, copy / part)
        shutil.copy(ROOT / "pyproject.toml", copy)
        for bug in bugs:
            file = copy / "src/fairgpu" / bug.file
            file.write_text(bug.planted_in(file.read_text()))
        result = subprocess.run(
            [sys.executable, "-m", "pytest", "-xq", "--tb=no", *(f"tests/{test}" for test in tests)],
            cwd=copy,
            env=os.environ | {"PYTHONPATH": str(copy / "src"), "COLUMNS": "300"},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
    failure = re.search(r"^FAILED (.*)", result.stdout, re.MULTILINE)
    if result.returncode and not failure:
        sys.exit(f"pytest could not run:\n{result.stdout}{result.stderr}")
    return failure and failure[1].replace(" - ", "\n    ", 1)


def is_caught(name, bug, *others):
    failure = first_failure([bug.tests], bug, *others)
    print(f"{name}: {f'caught by {failure}' if failure else 'SURVIVED'}", flush=True)
    if failure and "BrokenGuarantee" in failure and not others:
        return is_caught(f"{name}, with the verifier off", bug, NO_VERIFIER)
    return bool(failure)


def main(names):
    if unknown := [name for name in names if name not in BUGS]:
        sys.exit(f"There is no bug {unknown[0]!r}. Choose from: {', '.join(BUGS)}")
    bugs = {name: BUGS[name] for name in names or BUGS}
    survivors = [name for name, bug in bugs.items() if not is_caught(name, bug)]
    print(f"{len(bugs) - len(survivors)} of {len(bugs)} bugs were caught. Survivors: {', '.join(survivors) or 'none'}")
    if not names and (failure := first_failure(dict.fromkeys(bug.tests for bug in bugs.values()), NO_VERIFIER)):
        sys.exit(f"That shows nothing, since a test fails with no bug planted: {failure}")
    return not survivors


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
