"""Searching all jobs, on either database."""

from fairgpu.controller import jobs
from fairgpu.store import history
from fairgpu.store.history import Folded, Search


def label(row):
    return f"{row.array.id}_" if isinstance(row, Folded) else row.job.label


def listed(rig, between=lambda: None, **search):
    """Every row, read in pages of two."""
    found, cursor = [], None
    while True:
        rows, cursor = history.find(rig.store, Search(**search), 2, cursor)
        found += map(label, rows)
        if not cursor:
            return " ".join(found)
        between()


def cancel(rig, label):
    rig.wait(1000)
    rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, lab.jobs.resolve(label)))


def test_the_newest_ending_comes_first_and_an_array_matches_by_any_task(either_rig):
    rig, ends = either_rig, {}
    rig.submit(name="long", budget="b")
    rig.submit(name="sweep", array="0-2")
    rig.submit(name="going", array="0-2%1")
    rig.submit(name="held", hold=True)
    for name, status in [("2_0", 0), ("2_2", 1), ("2_1", 0), ("6_0", 1), ("1", 1)]:
        rig.wait(1000)
        rig.end(name, status)
        ends[name] = rig.clock.time

    assert listed(rig) == "10 6_2 6_1 1 6_0 2_1 2_2 2_0"
    assert listed(rig, fold=True) == "10 6_ 1 2_"
    assert listed(rig, fold=True, state="ended") == listed(rig, fold=True, state="failed") == "1 6_ 2_"
    assert listed(rig, state="failed") == "1 6_0 2_2"
    assert listed(rig, fold=True, state="succeeded") == "2_"
    assert listed(rig, fold=True, state="queued") == "10 6_"
    assert listed(rig, since=ends["2_2"], until=ends["6_0"]) == "2_1 2_2"
    assert listed(rig, fold=True, until=ends["2_2"]) == "2_"
    assert listed(rig, fold=True, since=ends["1"]) == "10 6_ 1"
    assert listed(rig, fold=True, budget="b", user="root") == "1"
    assert listed(rig, fold=True, user="ro") == ""
    assert [listed(rig, words=words) for words in ("1", "2_1", "ROO 2", "10_")] == ["1", "2_1", "2_1 2_2 2_0", ""]
    assert history.find(rig.store, Search(name="sweep", fold=True), 1).rows[0].sample.job.label == "2_2"
    assert [task.job.label for task in history.tasks(rig.store, 2, None, 0, 9)] == ["2_2", "2_0", "2_1"]


def test_jobs_that_end_between_pages_are_neither_missed_nor_repeated(either_rig):
    rig = either_rig
    for _ in range(7):
        rig.submit(hold=True)
    rig.submit(hold=True, array="0-2")
    cancel(rig, "3")
    cancel(rig, "8_1")
    victims = iter([["8", "7", "1"], ["6"], ["5"], []])

    def end_some():
        for victim in next(victims):
            cancel(rig, victim)

    assert listed(rig, end_some, fold=True) == "8_ 7 6 5 4 2 1 3"
    victims = iter([["4"], ["2"], [], []])
    assert listed(rig, end_some, state="ended") == "5 6 1 7 8_2 8_0 8_1 3"


def test_a_name_is_text_in_any_letter_case(either_rig):
    rig = either_rig
    for name in ["100%", "a_b", "axb", "ÉTÉ Straße", "ОБУЧЕНИЕ", "a/b\\c", "İzmir"]:
        rig.submit(name=name, hold=True)
    wanted = {"%": 1, "_": 2, "AX": 3, "e\u0301té STRASSE": 4, "обуч": 5, "/": 6, "\\": 6, "izm": 7}
    for text, id in wanted.items():
        assert listed(rig, name=text) == listed(rig, words=text) == str(id), text
