"""Every package that is imported is declared in pyproject.toml, so that none arrives only as another's dependency."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
IMPORT = re.compile(r"^ *(?:import (\w+)[\w.]*(?: as \w+)?(?:  #.*)?$|from (\w+)[\w.]* import )", re.MULTILINE)
OURS = {"fairgpu", "supervision", "tests"}
TRAINING = {"accelerate", "deepspeed", "lightning", "torch", "transformers"}  # a job's own environment has these
RECORDED = ("tqdm", ROOT / "tests/web/samples/bars.py")  # The tests read what it once printed, and do not run it.


def canonical(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0].lower())


@pytest.mark.parametrize(
    ("folder", "extras"), [("src", ["kubernetes", "postgres"]), ("tests", ["kubernetes", "postgres", "dev"])]
)
def test_every_imported_package_is_declared(folder, extras):
    optional = [requirement for extra in extras for requirement in PROJECT["optional-dependencies"][extra]]
    declared = set(map(canonical, PROJECT["dependencies"] + optional))
    provided = {module for module, names in packages_distributions().items() if declared & set(map(canonical, names))}
    imported = {
        (first or second, path)
        for path in (ROOT / folder).rglob("*.py")
        for first, second in IMPORT.findall(path.read_text())
    }
    known = provided | sys.stdlib_module_names | OURS | TRAINING
    assert "click" in dict(imported)
    assert {name: str(path) for name, path in imported - {RECORDED} if name not in known} == {}
