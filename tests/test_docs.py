"""The manual is short, its links lead somewhere, and its reference leaves nothing out."""

import re
from pathlib import Path

from tests.compatibility.surface import files
from tests.support.reference import PARTS, regenerated

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", ROOT / "tests/README.md", *MANUAL]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.S | re.M)


def links(page):
    targets = re.findall(r"\]\(([^)]+)\)", prose(page))
    return [target for target in targets if "://" not in target]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def quoted(name):
    """Each piece of code in a page's text."""
    return re.findall(r"`([^`]+)`", prose(ROOT / "docs" / name))


def test_the_manual_is_at_most_20_pages_and_28000_words():
    assert len(MANUAL) <= 20
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 28_000


def test_every_link_and_anchor_resolves():
    assert sum(len(links(page)) for page in PAGES) > 100
    assert [f"{page.name}: {link}" for page in PAGES for link in links(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in MANUAL} - set(links(PAGES[0])) == set()


def test_every_page_that_the_code_names_exists():
    sources = [*ROOT.glob("src/**/*.py"), *ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("deploy/**/*.*")]
    named = {name for file in sources for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_every_source_file_that_the_pages_name_exists():
    """A path may start at the repository, the package or the tests. One without a folder is a user's own file."""
    named = {path for page in PAGES for path in re.findall(r"`(\w+/[\w/]+\.py)\b", prose(page))}
    starts = [ROOT, ROOT / "src/fairgpu", ROOT / "tests"]
    assert named and [path for path in sorted(named) if not any((start / path).exists() for start in starts)] == []


def test_the_generated_reference_is_up_to_date():
    texts = {page.name: page.read_text() for page in MANUAL}
    assert sorted(re.findall(r"<!-- generated: (\S+) -->", "".join(texts.values()))) == sorted(PARTS)
    assert [name for name, text in texts.items() if text != regenerated(text)] == [], "run `make docs`"


def test_every_key_of_the_configuration_is_listed():
    facts = "\n".join(files.facts())
    keys = {path.split(".")[-1] for path in re.findall(r"^configuration (\S+)$", facts, re.M)}
    assert keys and keys - {name.split(".")[-1] for name in quoted("configuration.md")} == set()


def test_every_make_target_is_listed():
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)
    assert targets and {f"make {target}" for target in targets} - set(quoted("contributing.md")) == set()
