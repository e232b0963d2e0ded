import random

import pytest

from fairgpu.errors import BadInput
from fairgpu.importers import records
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE

HEADER = "id,user,budget,submit,duration,gpus,nodes\n"


def test_philly_has_no_ids_users_or_nodes(read):
    result = read("philly.csv")
    assert result.gpu_seconds == 8040
    first = result.scenario.jobs[0]
    assert (first.id, first.budget, first.user, first.nodes, first.gpus) == ("3", "100200", "100200", 2, 8)


def test_helios(read):
    result = read("helios.csv")
    assert (result.gpu_seconds, result.shares) == (16 * 7200 + 30, {"vcOne": 1, "vcTwo": 1})
    assert result.skipped == {records.NO_GPUS: [3]}


def test_acme_has_no_teams_and_may_count_the_wait_in_a_duration(read):
    result = read("acme.csv")
    assert (result.gpu_seconds, result.shares) == (16 * 600 + 40, {"u01": 1, "u02": 1})
    assert (result.jobs["dlcb"].submit, result.jobs["dlcb"].tag) == (1797_000, "Eval")
    assert result.skipped == {records.NEVER_STARTED: [4]}


def test_a_history_is_assumed_never_to_save_and_says_so(read):
    result = read("sacct-P-D.txt")
    assert {job.saves for job in result.scenario.jobs} == {None}
    assert "assumed never to save" in result.assumed and "--saves" in result.assumed


def test_a_column_of_saves_is_honoured_and_the_option_fills_its_gaps(read):
    cells = ["notice", "Never", "1h", "30", "", "often"]
    text = "id,submit,duration,gpus,Saves (min)\n" + "".join(f"{i},0,60,1,{cell}\n" for i, cell in enumerate(cells))
    result = read(text, columns={"saves": "Saves (min)"}, saves="4h")
    assert [job.saves for job in result.scenario.jobs] == [AT_NOTICE, None, HOUR, 30 * MINUTE, 4 * HOUR]
    assert "for 1 job, assumed to save every 4h" in result.assumed
    assert result.skipped == {records.UNREADABLE: [7]}
    assert "Saving: as in each job's row." in read("id,submit,duration,gpus,saves\n1,0,60,1,1h\n").assumed


def test_columns_can_be_named(read):
    text = "Wer;Gruppe;Wann;Dauer (min);Karten\nada;lab;14.03.2026 13:30;1,5;4\n"
    columns = {"user": "wer", "budget": "Gruppe", "submit": "Wann", "duration": "Dauer (min)", "gpus": "Karten"}
    assert read(text, "sshare.txt", "sinfo.txt", columns=columns).gpu_seconds == 360
    with pytest.raises(BadInput, match="Did you mean 'Karten'"):
        read(text, columns=columns | {"gpus": "Karte"})
    with pytest.raises(BadInput, match="Did you mean 'gpus'"):
        read(text, columns={"gpu": "Karten"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,submit,duration,cards\n1,0,5,2\n", "no GPU counts: name their column with --column"),
        ("id,submit,gpus\n1,0,2\n", "does not say when jobs ran"),
        (HEADER + "1,a,b,01/01/2026,5,1,1\n2,a,b,01/01/2026,5,1,1\n3,a,b,01/02/2026,5,1,1\n", "line 4: .* ambiguous"),
        (HEADER + "1,a,b,46082.5626,5,1,1\n", "spreadsheet's number"),
        (HEADER + "1,a,b,1970-01-01,5,1,1\n2,a,b,2026-01-01,5,1,1\n", "line 2: .* check their dates"),
        (HEADER + "1,a,b,0,5,1,0.5\n", "must be a whole number"),
        (HEADER + "1,a,b,0,5,-2,1\n", "must be a number of GPUs"),
        (HEADER + "1,a,b,0,5,0,1\n", "no job that ran on GPUs"),
        (HEADER + "1,a,b,0,5,9999999,\n", "more nodes than the limit"),
        ("Dear admin,\nhere it is.\n", "not in a format that can be imported"),
        ("\n\n", "is empty"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(text)


def test_the_jobs_file_of_a_scenario_counts_gpus_per_node(read):
    job = read("id,submit,budget,user,nodes,gpus,duration,min_runtime\n1,0,a/b,ada,2,8,1h,0\n").jobs["1"]
    assert (job.budget, job.nodes, job.gpus, job.duration, job.min_runtime) == ("a/b", 2, 8, HOUR, 0)


def test_sizes_are_fitted_to_the_nodes_and_keep_their_gpu_time(read):
    result = read(HEADER + "1,a,b,0,80,7,2\n2,a,b,0,80,6,1\n3,a,b,0,80,9,\n", nodes=2, gpus_per_node=4)
    assert [(job.nodes, job.gpus, job.duration) for job in result.jobs.values()] == [(2, 4, 70_000), (2, 3, 80_000)]
    assert result.skipped == {records.TOO_LARGE: [4]}
    assert result.adjusted == {records.ROUNDED: pytest.approx(7 * 80 / 3600)}


def test_the_cluster_holds_the_peak(read):
    rows = "1,0,100,4,1\n2,50,100,4,1\n3,100,100,1,1\n4,150,100,4,1\n"
    assert read("id,start,duration,gpus,nodes\n" + rows).nodes == [("gpu", 4)] * 2


def test_one_id_for_different_jobs(read):
    jobs = read(HEADER + "1,ada,b,0,5,1,1\n1,bo,b,9,5,1,1\n").jobs
    assert {id: job.user for id, job in jobs.items()} == {"1": "ada", "1#3": "bo"}


def test_the_thin_ends_of_a_history_are_not_measured(read):
    scenario = read(HEADER + "1,a,b,0,10d,1,1\n2,a,b,9d,1h,1,1\n3,a,b,20d,30d,1,1\n").scenario
    assert (scenario.measure_from, scenario.until) == (9 * DAY, 21 * DAY)


@pytest.mark.parametrize("seed", range(15))
def test_any_history_loads_with_all_its_gpu_time(read, seed):
    pick = random.Random(seed)
    names = ["lab", "Lab", "lab/x", "lab/users", "R&D", "R D", "=1+1", "-x", "/", "no", "größe", "x" * 300, ""]
    rows = [
        [pick.choice(names), pick.choice(names), pick.choice(names), day * 86400, pick.randint(1, 999), gpus, nodes]
        for day in range(30)
        for gpus, nodes in [(pick.randint(1, 40), pick.choice(["", 1, 2, 3, 7]))]
    ]
    text = HEADER + "".join(",".join(map(str, row)) + "\n" for row in rows)
    result = read(text, gpus_per_node=pick.choice([None, 3, 8]))
    assert result.gpu_seconds == pytest.approx(sum(row[4] * row[5] for row in rows), abs=1)
