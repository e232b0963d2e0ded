from contextlib import closing

import pytest

from fairgpu.controller.lab import load
from fairgpu.core.policy import Policy
from fairgpu.store import sqlite
from fairgpu.store.store import Deposed, Store


@pytest.mark.parametrize(("replaced", "error"), [(True, Deposed), (False, KeyError)])
def test_reads_that_disagree_are_a_bug_unless_a_successor_has_written(tmp_path, monkeypatch, replaced, error):
    engines = sqlite.engines(tmp_path / "fairgpu.db")

    def jobs_on_an_unknown_node(nodes):
        if replaced:
            Store(*engines)
        raise KeyError("node")

    with closing(Store(*engines)) as store:
        monkeypatch.setattr(store, "unfinished_jobs", jobs_on_an_unknown_node)
        with pytest.raises(error):
            load(store, Policy(), 0)
