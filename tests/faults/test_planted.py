"""Running the planted bugs takes minutes, so this only keeps them from going stale."""

import ast
from pathlib import Path

import pytest

from tests.faults.planted.bugs import BUGS, NO_VERIFIER

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("bug", [*BUGS.values(), NO_VERIFIER], ids=[*BUGS, "no-verifier"])
def test_each_bug_can_still_be_planted(bug):
    source = (ROOT / "src/fairgpu" / bug.file).read_text()
    assert ast.dump(ast.parse(bug.planted_in(source))) != ast.dump(ast.parse(source))
    assert (ROOT / "tests" / bug.tests.partition("::")[0]).exists()
