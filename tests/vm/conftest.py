import pytest

from tests.vm.lab import Lab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("vm"))
    try:
        lab.boot()
        lab.install()
        yield lab
    finally:
        lab.cut_power()
        (lab.folder / "disk").unlink()
