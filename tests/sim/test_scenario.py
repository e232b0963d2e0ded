import csv
import io
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairgpu.errors import BadInput
from fairgpu.sim import jobs_file
from fairgpu.sim.scenario import Fault, SimJob, SimNode, load_scenario
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE, SECOND

SCENARIO = """\
nodes:
- {name: small, count: 1, gpus: 4}
- {name: big, count: 2, gpus: 8, pool: h100}
budgets:
  language: {share: 1, max_gpus: 8, budgets: {data: {share: 1}}}
  vision: {share: 1}
jobs: jobs.csv
faults:
- {node: big-1, at: 2h, kind: dead, repair_time: 600}
simulation: {until: 2d, measure_from: 1h, stop_time: 10, restart_time: 2m}
"""
HEADER = "id,submit,budget,user,nodes,gpus,duration,min_runtime\n"
JOBS = HEADER + "b,60,vision,zoë,2,8,1234.5,900\n007,0,language/data,ada,1,4,7200,0\na,60,vision,bo,1,1,5,3600\n"
EXPECTED = (
    SimJob("007", 0, "language/data", "ada", "small", 1, 4, 2 * HOUR, 0),
    SimJob("b", MINUTE, "vision", "zoë", "h100", 2, 8, 1_234_500, 15 * MINUTE),
    SimJob("a", MINUTE, "vision", "bo", "small", 1, 1, 5 * SECOND, HOUR),
)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenarios") / "lab"
    folder.mkdir()

    def load(jobs=JOBS, scenario=SCENARIO):
        (folder / "scenario.yaml").write_text(scenario, encoding="utf-8")
        (folder / "jobs.csv").write_text(jobs, encoding="utf-8")
        return load_scenario(folder)

    return load


def table(submits, delimiter=","):
    rows = [[i, submit, "vision", "ada", 1, 1, 5, 0] for i, submit in enumerate(submits)]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([HEADER.strip().split(","), *rows])
    return text.getvalue()


def test_a_whole_scenario(load):
    scenario = load()
    assert scenario.name == "lab"
    assert scenario.nodes == (SimNode("small-0", "small", 4), SimNode("big-0", "h100", 8), SimNode("big-1", "h100", 8))
    assert scenario.jobs == EXPECTED
    assert scenario.faults == (Fault("big-1", 2 * HOUR, "dead", 10 * MINUTE),)
    assert (scenario.until, scenario.measure_from) == (2 * DAY, HOUR)
    assert (scenario.stop_time, scenario.restart_time) == (10 * SECOND, 2 * MINUTE)


def with_saves(*cells):
    return HEADER.strip() + ",Saves\n" + "".join(f"{i},0,vision,a,1,1,5,0,{cell}\n" for i, cell in enumerate(cells))


def test_a_job_without_a_cell_for_saves_follows_the_scenario(load):
    jobs = with_saves("notice", "Never", "1h30m", "600", "0:20:00", "")
    said = [AT_NOTICE, None, 90 * MINUTE, 10 * MINUTE, 20 * MINUTE]
    assert [job.saves for job in load(jobs).jobs] == [*said, AT_NOTICE]
    hourly = SCENARIO.replace("stop_time: 10", "checkpoint_every: 1h")
    assert [job.saves for job in load(jobs, hourly).jobs] == [*said, HOUR]
    assert {job.saves for job in load(JOBS, hourly).jobs} == {HOUR}


@pytest.mark.parametrize("cell", ["often", "0", "0s", "-5", "mixed"])
def test_a_bad_cell_for_saves_is_refused(load, cell):
    with pytest.raises(BadInput, match=r"(?s)line 3.*saves.*write notice, never, or a duration"):
        load(with_saves("never", cell))


def test_optional_and_unknown_columns(load):
    jobs = load(
        HEADER.strip() + ",note,tag,pool,priority\n1,0,vision,a,1,1,5,0,x,debug,h100,-2\n2,0,vision,a,1,1,5,0"
    ).jobs
    assert [(job.tag, job.pool, job.priority) for job in jobs] == [("debug", "h100", -2), ("", "small", 0)]


FORMS = {
    "semicolons and decimal commas": JOBS.replace(",", ";").replace("1234.5", "1.234,5").replace("7200", "7.200"),
    "tabs": JOBS.replace(",", "\t"),
    "padded bars": JOBS.replace(",", " | "),
    "declared delimiter": "sep=:\n" + JOBS.replace(",", ":"),
    "title and empty rows": 'Jobs by "user", March\nuser,ada\n\n' + JOBS.replace("\n", "\n,,,\n\n"),
    "header spelling": JOBS.replace(HEADER, "ID, Submit ,Budget,User,Nodes,GPUs,Duration,Min Runtime\n"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', JOBS),
    "trailing delimiters": JOBS.replace("\n", ",,\n"),
    "joined files": JOBS.replace("007", HEADER + "007"),
    "units": JOBS.replace("7200", "2h").replace("900", "00:15:00"),
    "spreadsheet numbers": JOBS.replace("1234.5", '"1,234.50"').replace("3600", "3.6E+03").replace(",8,", ",8.0,"),
    "budget case": JOBS.replace("vision", "Vision"),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_same_jobs(load, form):
    assert load(FORMS[form]).jobs == EXPECTED


@pytest.mark.parametrize(
    "dates",
    [
        ("2026-03-12", "2026-03-13 13:30"),
        ("2026-03-12T01:00:00+01:00", "2026-03-13T13:30:00.000Z"),
        ("2026/3/11 19:00 -0500", "2026/3/13 13:30 UTC"),
        ("3/12/26 12:00 AM", "3/13/26 1:30 PM"),
        ("12/03/2026 00:00", "13/03/2026 13:30"),
        ("01.03.2026 00:00", "02.03.2026 13:30"),
        ("12-Mar-26", "Friday, March 13th, 2026 at 1:30 pm"),
    ],
)
def test_dates_count_from_the_earliest(load, dates):
    jobs = load(table(reversed(dates))).jobs
    assert [(job.id, job.submit) for job in jobs] == [("1", 0), ("0", DAY + 13 * HOUR + 30 * MINUTE)]


@pytest.mark.parametrize(
    ("submits", "message"),
    [
        (["01/02/2026", "03/02/2026"], "day first or month first"),
        (["13/02/2026", "02/13/2026", "01/02/2026"], "line 4, column submit: '01/02/2026' is ambiguous"),
        (["1.234"], "decimal point or decimal comma"),
        (["60", "2026-03-01"], "write them all one way"),
        (["2026-03-01 09:00Z", "2026-03-01 09:00"], "without a time zone"),
        (["46082.375", "46083.562615"], "spreadsheet's number for a date"),
        (["2026-02-30 09:00"], "a date like"),
        (["26-03-01"], "a date like"),
        (["1970-01-01", "2026-03-01"], "check their dates"),
    ],
)
def test_doubtful_times_are_never_guessed(load, submits, message):
    with pytest.raises(BadInput, match=message):
        load(table(submits, ";"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x,0,vison,a,1,1,5,0", "column budget: the scenario has no budget 'vison'. Did you mean 'vision'?"),
        ("x,0,language,a,1,1,5,0", "such as 'language/data'"),
        ("a,0,vision,a,1,1,5,0", "column id: an earlier row has the id 'a'"),
        ("x,0,vision,a,1,9,5,0", "column gpus: 9 GPUs per node can never fit"),
        ("x,0,vision,a,3,1,5,0", "column nodes: 3 nodes can never fit"),
        ("x,0,language/data,a,2,8,5,0", "'language' has max_gpus 8"),
        ("x,0,vision,a,1,1,5,9h", "column min_runtime: '9h' is above the cap of 8h"),
        ("x,-1,vision,a,1,1,5,0", "column submit: '-1' is negative"),
        ("x,0,vision,a,1,1.5,5,0", "column gpus: a job cannot have 1.5 GPUs"),
        ("x,0,vision,a,2,0.5,5,0", "column gpus: a job on 2 nodes cannot share GPUs"),
        ("x,0,vision,a,1,1,NaN,0", "column duration: 'NaN' is not a duration"),
        ("x,0,vision,a,1,1,1e999,0", "longer than the limit"),
        ("x,0,vision,\x1b[2J,1,1,5,0", "column user"),
        ("x,0,vision,a,1,1,5", "column min_runtime: the cell is empty"),
        ("x,0,vision,a,1,1,5,5,0", "9 cells but the header has 8"),
        ('x,0,vision,"a,1,1,5,0\ny,0,vision,a,1,1,5,0', "a quote is not closed"),
        pytest.param("x" * 200_000, "longer than the limit", id="long line"),
    ],
)
def test_a_bad_row_is_named_with_its_line(load, row, message):
    with pytest.raises(BadInput, match=rf"jobs\.csv, line 7\b.*{re.escape(message)}"):
        load(f"A title\n{JOBS}\n{row}\n")


def test_many_bad_rows_are_counted(load):
    with pytest.raises(BadInput, match=r"(?s)has 25 bad rows:\n  line 2, .*line 11, [^\n]*\n  and 15 more$"):
        load(table([0] * 25).replace("vision", "nobody"))


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ("", "no header"),
        (JOBS.removeprefix(HEADER), "no header"),
        (HEADER, "no jobs"),
        (JOBS.replace("user", "owner"), "no 'user' column"),
        (JOBS.replace("\n", ",GPUs\n", 1), "two columns are called 'gpus'"),
    ],
)
def test_a_bad_table(load, jobs, message):
    with pytest.raises(BadInput, match=message):
        load(jobs)


def test_too_many_jobs(load, monkeypatch):
    monkeypatch.setattr(jobs_file, "MAX_JOBS", 2)
    with pytest.raises(BadInput, match="limit of 2 jobs"):
        load()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("big-1", "big-2", "line 9: there is no node 'big-2'"),
        ("dead", "sick", "line 9: 'kind' must be 'degraded' or 'dead'"),
        ("until: 2d", "until: 1h", "line 10: 'until' must be later"),
        ("until: 2d, ", "", "line 10: 'until' is missing"),
        ("stop_time: 10", "checkpoint_every: 0", "longer than 0"),
        ("stop_time: 10", "stop_time: -10", "line 10: stop_time: '-10' is not a duration"),
        ("jobs:", "policy: {window: 60}\njobs:", "line 7: window: '60' needs a unit"),
        ("name: small", "name: big", "line 3: two groups of nodes"),
        ("count: 2", "count: 20000", "line 3: there are more nodes than the limit"),
        ("vision: {share: 1}", "vision: {share: {default: 1, h10: 2}}", "Did you mean 'h100'?"),
        ("jobs.csv", "other.csv", "there is no file"),
    ],
)
def test_a_bad_scenario(load, old, new, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(scenario=SCENARIO.replace(old, new))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.integers(0, len(JOBS)), st.text(',;"\t-.:/ e19²', max_size=4))
def test_a_slip_of_the_hand_never_loses_a_job(load, at, typed):
    with suppress(BadInput):
        assert len(load(JOBS[:at] + typed + JOBS[at:]).jobs) == 3


def test_the_example_in_the_manual(load):
    page = (Path(__file__).parents[2] / "docs/reports.md").read_text()
    scenario, jobs = re.findall(r"```(?:yaml|csv)\n(.*?)```", page, re.DOTALL)
    assert len(load(jobs, scenario).jobs) == 3
