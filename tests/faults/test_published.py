"""docs/guarantees.md names only tests that exist."""

import re
from pathlib import Path

TESTS = Path(__file__).parents[1]
PAGE = (TESTS.parent / "docs/guarantees.md").read_text()
NAMED = re.compile(r"`(?:tests/)?(\w+/(?:\w+/)*test_\w+\.py)(?:::(\w+))?`")


def test_each_of_the_seven_guarantees_names_a_test():
    sections = [section for section in PAGE.split("\n## ") if section[0].isdigit()]
    assert [section[0] for section in sections if NAMED.search(section)] == list("1234567")


def test_every_test_that_is_named_exists():
    for file, name in NAMED.findall(PAGE):
        assert f"def {name}(" in (TESTS / file).read_text() if name else (TESTS / file).exists(), f"{file}::{name}"
