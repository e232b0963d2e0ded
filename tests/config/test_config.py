import io
import re
from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from fairgpu.budgets.settings import budgets_to_data
from fairgpu.config import Config, load_config, parse_config
from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput
from fairgpu.units import DAY, HOUR, MINUTE

seeded = settings(derandomize=True, deadline=None, database=None)

EXAMPLE = """\
budgets:
  language:
    share: 50%
    managers: ada
    budgets:
      pretraining: {share: 70, members: [bo, cy], purpose: "Next base model"}
      evaluation: {share: 30, min_gpus: 2, max_gpus: 16, preempt_after: 30m, max_gpu_hours: 1.5e3}
  vision: {share: {default: 50, h100: 70}}
policy: {window: 3d, max_min_runtime: 4:00:00}
"""


def parse(text):
    return parse_config(text, "f.yaml")


def test_every_key():
    config = parse(EXAMPLE)
    assert config.policy == Policy(window=3 * DAY, max_min_runtime=4 * HOUR)
    assert list(config.budgets) == [
        Budget("language", 50, managers=("ada",)),
        Budget("language/pretraining", 70, members=("bo", "cy"), purpose="Next base model"),
        Budget("language/evaluation", 30, min_gpus=2, max_gpus=16, preempt_after=30 * MINUTE, max_gpu_hours=1500),
        Budget("vision", 50, {"h100": 70}),
    ]


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n", "budgets:\npolicy:\n"])
def test_an_empty_file_gives_the_defaults(text):
    assert parse(text) == Config()


def test_names_stay_as_written():
    names = ["2024", "no", "1.10", "null", "007"]
    config = parse("budgets:\n" + "".join(f"  {name}: {{share: 1, members: [{name}]}}\n" for name in names))
    assert [(budget.path, *budget.members) for budget in config.budgets] == [(name, name) for name in names]


def test_a_file_from_windows_or_a_web_page(tmp_path):
    text = EXAMPLE.replace("share", "Share").replace("min_gpus", "min-gpus").replace(": ", ":\N{NO-BREAK SPACE}")
    (tmp_path / "f.yaml").write_text(text, encoding="utf-16", newline="\r\n")
    assert list(load_config(tmp_path / "f.yaml").budgets) == list(parse(EXAMPLE).budgets)


def test_anchors_and_merges():
    tree = parse("budgets:\n  a: &a {share: 1, members: [bo]}\n  b: *a\n  c: {<<: *a, share: 3}").budgets
    assert [(budget.share, budget.members) for budget in tree] == [(1, ("bo",)), (1, ("bo",)), (3, ("bo",))]


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("policy", "polcy", 9, "unknown key 'polcy'. Did you mean 'policy'?"),
        ("members", "member", 6, "Did you mean 'members'?"),
        ("share: 70", "share:70", 6, "space after the colon"),
        ("evaluation", "pretraining", 7, "already given on line 6"),
        ("managers: ada", "Share: 1", 4, "already given on line 3"),
        ("    share: 50%\n", "", 2, "'share' is missing from 'language'"),
        *[("50%", share, 3, "a number from 0") for share in ["-1", ".nan", "nan", "inf", "1e999", "true", "[1]"]],
        ("default: 50, ", "", 8, "needs a 'default'"),
        ("{share: {default: 50, h100: 70}}", "50", 8, "as in {share: 50}"),
        ("vision", "my team", 8, "cannot name a budget"),
        ("vision", "language/vision", 8, "under its parent's"),
        ("ada", "ada, bo", 4, "as in [ada, bo]"),
        ("max_gpus: 16", "max_gpus: 1", 7, "above its max_gpus"),
        ("max_gpus: 16", "max_gpus: 2.5", 7, "whole number"),
        ("3d", "3", 9, "window: '3' needs a unit"),
        ("3d", "0", 9, "longer than 0"),
        ("4:00:00", "0s", 9, "longer than 0"),
        ("    managers", "\tmanagers", 4, "tab"),
        ("[bo, cy]", "[bo, cy", 6, "not valid YAML"),
        ("Next", "\x1b[2J", 6, "control character"),
        ("Next", r"\ud800", 6, "control character"),
        ("policy", "---\npolicy", 10, "second YAML document"),
        ("ada", "&loop [*loop]", 4, "no finished anchor"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, line, message):
    with pytest.raises(BadInput, match=rf"^f\.yaml, line {line}: .*{re.escape(message)}"):
        parse(EXAMPLE.replace(old, new))


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)),
        "[" * 100_000,
        "budgets: " + "{a: {share: 1, budgets: " * 9 + "{}" + "}}" * 9,
        "#" * (2 << 20),
    ],
    ids=["aliases", "nesting", "budget depth", "size"],
)
def test_limits(text):
    with pytest.raises(BadInput, match="the limit of"):
        parse(text)


names = st.sampled_from(["a", "no", "2024", "1.10", "null", "zoë"])
shares = st.floats(0, 1e12)
users = st.lists(names, unique=True, max_size=2).map(tuple)


@st.composite
def trees(draw):
    budgets = {}
    for _ in range(draw(st.integers(1, 5))):
        path = f"{draw(st.sampled_from(['', *budgets]))}/{draw(names)}".lstrip("/")
        budgets[path] = Budget(
            path,
            draw(shares),
            draw(st.dictionaries(names, shares, max_size=2)),
            purpose=draw(st.text("a:#'\" \né", max_size=8).map(str.strip)),
            members=draw(users),
            managers=draw(users),
            min_gpus=draw(st.integers(0, 4)),
            max_gpus=draw(st.none() | st.integers(4, 99)),
            preempt_after=draw(st.integers(0, DAY)),
            max_gpu_hours=draw(st.none() | shares),
        )
    return BudgetTree(budgets.values())


@settings(seeded, max_examples=40)
@given(trees())
def test_exported_budgets_read_back_the_same(tree):
    YAML(typ="safe", pure=True).dump({"budgets": budgets_to_data(tree)}, text := io.StringIO())
    assert {budget.path: budget for budget in parse(text.getvalue()).budgets} == {b.path: b for b in tree}


def test_the_manual_has_working_examples_and_the_true_defaults():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    assert all(parse(example) != Config() for example in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    defaults = {field.name: re.search(rf"\| `{field.name}` \| `(\w+)`", page)[1] for field in fields(Policy)}
    assert parse(f"policy: {defaults}").policy == Policy(max_unsaved=Policy().unsaved_limit)  # It follows the window.
