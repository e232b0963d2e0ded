import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import fields
from itertools import count
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect, text

import fairgpu.controller.lab  # noqa: F401  This adds the features' tables to the schema.
from fairgpu.controller import audit
from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.model import Attempt, Demand, Job, NodeState, Outcome, Reservation, State
from fairgpu.core.node import Node
from fairgpu.errors import BadInput, Unavailable
from fairgpu.spec import Payload, Request, Resources
from fairgpu.state.callers import Caller
from fairgpu.store import copy, schema, sqlite
from fairgpu.store.history import Search, find
from fairgpu.store.payloads import listed
from fairgpu.store.postgres import Postgres
from fairgpu.store.records import (
    JobRecord,
    NodeRecord,
    Note,
    Site,
    Submission,
    TokenRecord,
    Writes,
    tree_to_json,
    unsaved_demand,
)
from fairgpu.store.store import ClockMark, Deposed, Store
from tests.support.waiting import eventually

MARK = ClockMark(100, "boot", 7)
PAYLOAD = Payload(("echo", "\udcff"), cwd="/caf\udce9", env={"SECRET": "hunter2"}, signal="INT")


def add_tree(writes, tree):
    row = {"at": MARK.time, "author": "ada", "reason": "reason", "budgets": tree_to_json(tree)}
    writes.add([(schema.budget_trees.insert(), [row])])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd?name %s #1.db"


@pytest.fixture(params=["sqlite", "postgres"])
def new_place(request, path):
    """Each call gives the path or URL of a database that holds nothing."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database
    paths = (f"{path}{number}" for number in count())
    return lambda: next(paths)


@pytest.fixture
def place(new_place):
    return new_place()


@pytest.fixture
def store(place):
    with closing(Store(*engines(place))) as store:
        yield store


def engines(place):
    return Postgres(place).engines("test") if "://" in place else sqlite.engines(Path(place))


def submission(id=1, key=None, attempts=()):
    """Attempts are given as (start, end)."""
    request = Request("a/b", "ada", "pool", 2, Resources(1, 1500, 2**40), 11, -3, 13, False, 4, 15)
    record = JobRecord(Job(id, request, 1, 2, State.STOPPING, funded=True), "name", listed(PAYLOAD))
    for number, (start, end) in enumerate(attempts, 1):
        outcome = Outcome.RUNNING if end is None else Outcome.FAILED
        slots = {"z": (3,), "a": (0,)}
        record.attempts.append(
            Attempt(record.job, number, slots, start, 11, True, 21, 22, 23, Outcome.DRAINED, 9, True, end, outcome, 137)
        )
    return Writes(
        submissions={id: Submission(key, PAYLOAD)},
        jobs={id: record},
        started={attempt: ["GPU-1"] for attempt in record.attempts},
        attempts=dict.fromkeys(record.attempts),
    )


def values(thing, but):
    return {field.name: getattr(thing, field.name) for field in fields(thing) if field.name not in but}


def test_a_job_that_ended_within_the_window_is_read_with_all_that_the_core_counts(store):
    def counted(job, attempts):
        request, demand = job.request, (job.wanted_since, job.ended, job.past_demand)
        asked = request.budget, request.user, request.pool, request.nodes, request.centigpus
        unused = {"job", "slots", "cause", "displaced_by", "forced", "outcome", "exit_code", "each"}
        return (
            job.id,
            job.submitted,
            job.min_runtime,
            asked,
            demand,
            [(values(a, unused), a.centigpus) for a in attempts],
        )

    writes = submission(attempts=[(10, 30), (40, 50)])
    job, attempts = writes.jobs[1].job, writes.jobs[1].attempts
    job.wanted_since, job.ended, job.past_demand = 5, 50, (Demand("old", "c", 1, 2, 50), Demand("pool", "d", 3, 4, 800))
    attempts[0].pool, attempts[0].budget, writes.demand = "old", "c", unsaved_demand(writes.jobs[1])
    store.commit(writes, MARK)
    store.commit(submission(2), MARK)
    assert [counted(*read) for read in store.usage_since(49)] == [counted(job, attempts)]
    assert store.usage_since(50) == []
    assert [record.job.id for record in store.unfinished_jobs({})] == [2]


def test_everything_is_read_back_as_it_was_written(store, place):
    writes, node = submission(key="k", attempts=[(10, 30), (40, None)]), Node("z", "pool", Resources(4))
    record = writes.jobs[1]
    record.details[1].message = "it broke"
    job = record.job
    job.attempts, job.failures, job.cancelled, job.last_end = 2, 1, True, 30
    job.reservation = Reservation(job, [node], due=50, cleared=True, debug=True)
    tree = BudgetTree([Budget("a", 1.5, {"pool": 2}, "why", ("bo",), ("cy",), 1, 2, 3, 4.5), Budget("a/b", 0)])
    add_tree(writes, tree)
    writes.nodes.append(NodeRecord("z", "pool", ("GPU-1",), 1500, 2**40, NodeState.DRAINING, "fans"))
    writes.tokens[1] = TokenRecord(1, "digest", "ada", "laptop", 5, 500)
    store.commit(writes, MARK)
    store.close()

    with closing(Store(*engines(place))) as again:
        (read,) = again.unfinished_jobs({"z": node})
        assert values(read, {"job", "attempts"}) == values(record, {"job", "attempts"})
        assert values(read.job, {"attempt", "reservation"}) == values(job, {"attempt", "reservation"})
        assert values(read.job.reservation, {"job"}) == values(job.reservation, {"job"})
        assert [values(a, {"job"}) for a in read.attempts] == [values(a, {"job"}) for a in record.attempts]
        assert read.job.attempt is read.attempts[1] and list(read.job.attempt.slots) == ["z", "a"]
        assert (again.payload(read), again.live_attempts()) == (PAYLOAD, {(1, 2)})
        assert (again.job_with_key("ada", "k"), again.job_with_key("bo", "k")) == (1, None)
        assert list(again.budgets()) == list(tree)
        assert again.node_history() == [(MARK.time, writes.nodes[0])]
        assert (again.tokens(valid_at=499), again.tokens(valid_at=500)) == ([writes.tokens[1]], [])
        assert (again.last_mark, again.counters(), again.installation) == (MARK, (1, 1, 1), store.installation)


def test_the_migrated_schema_equals_a_fresh_one(store, place, new_place):
    def constraints(engine):
        found = inspect(engine)
        return {
            table: (
                found.get_pk_constraint(table),
                found.get_check_constraints(table),
                [(i["name"], [*map(str, i.get("dialect_options", {}).values())]) for i in found.get_indexes(table)],
            )
            for table in schema.metadata.tables
        }

    migrated, fresh = engines(place)[0], engines(new_place())[0]
    schema.metadata.create_all(fresh)
    with migrated.connect() as db:
        assert compare_metadata(MigrationContext.configure(db), schema.metadata) == []
    assert constraints(migrated) == constraints(fresh)
    migrated.dispose()
    fresh.dispose()


@pytest.mark.parametrize(
    "broken",
    [
        pytest.param({"id": 1}, id="a second job with an id"),
        pytest.param({"id": 2, "key": "k"}, id="a second job with a key"),
        pytest.param({"id": 2, "attempts": [(10, None), (20, None)]}, id="two live attempts"),
        pytest.param({"id": 2, "attempts": [(10, 9)]}, id="an end before the start"),
    ],
)
def test_a_broken_constraint_refuses_the_whole_commit(store, broken):
    store.commit(submission(key="k"), MARK)
    with pytest.raises(Unavailable, match="constraint") as refusal:
        store.commit(submission(**broken), MARK)
    assert "hunter2" not in f"{refusal.value} {refusal.value.__cause__}"
    assert store.counters() == (1, 1, 0)
    store.commit(submission(id=2), MARK)
    assert store.counters() == (2, 2, 0)


def test_a_store_that_was_taken_over_cannot_write(store, place):
    with closing(Store(*engines(place))) as successor:
        with pytest.raises(Deposed):
            store.commit(submission(), MARK)
        store.skip_job_ids(50)
        store.move_to(Site("key", "name"))
        assert (successor.job(1), successor.counters(), successor.last_site()) == (None, (0, 0, 0), (None, 0))
        successor.commit(submission(), MARK)
        for catch_up in (store.settle, store.counters):
            with pytest.raises(Deposed):
                catch_up()


def test_a_server_that_no_longer_leads_takes_nothing_over(store, place):
    def lapsed():
        raise Unavailable

    with pytest.raises(Unavailable):
        Store(*engines(place), lapsed)
    store.commit(submission(), MARK)


def test_jobs_are_listed_by_owner_and_branch(store):
    for id in (1, 2, 3):
        store.commit(submission(id), MARK)
    assert [record.job.id for record in find(store, Search(user="ada", budget="a"), 2).rows] == [3, 2]
    for search in Search(budget="A"), Search(budget="%"), Search(user="bo"), Search(words="a_b"):
        assert find(store, search, 9).rows == []
    assert store.job(2**63 - 1) is None
    # The tree does not have this budget.
    assert [record.job.id for record in find(store, Search(words="A/B ADA 2", fold=True), 9).rows] == [2]


def test_what_was_done_by_hand_is_read_back(store):
    writes = Writes()
    writes.note("node drained", node="n1", by="ada", reason="A fan", force=False)
    writes.note("token created", token=1, user="bo", by="ada")
    store.commit(writes, MARK)
    assert [action["summary"] for action in audit.everything(store, 0, Caller("cy", admin=False))] == ["drained n1"]
    assert [action["reason"] for action in audit.of_nodes(store, 0, "n1")] == ["A fan"]
    assert audit.of_nodes(store, 2**40) == []


def test_commits_are_durable_and_only_one_connection_can_write(path):
    writer, reader = sqlite.engines(path)
    with closing(Store(writer, reader)), writer.connect() as writing, reader.connect() as reading:
        assert [writing.exec_driver_sql(f"PRAGMA {key}").scalar() for key in ("journal_mode", "synchronous")] == [
            "wal",
            2,
        ]
        assert reading.exec_driver_sql("PRAGMA query_only").scalar() == 1


def test_postgres_commits_are_durable_whatever_the_default(postgres):
    writer, reader = engines(postgres.new_database() + "?options=-csynchronous_commit%3Doff")
    with closing(Store(writer, reader)), writer.connect() as writing, reader.connect() as reading:
        assert writing.scalar(text("SHOW synchronous_commit")) == "on"
        assert reading.scalar(text("SHOW transaction_read_only")) == "on"


def test_a_commit_still_under_way_is_waited_for_and_never_built_upon_unseen(postgres):
    url = postgres.new_database()
    with closing(Store(*engines(url))) as store, ThreadPoolExecutor() as pool:
        with psycopg.connect(url) as late:
            late.execute("UPDATE server SET commits = commits + 1")
            settled = pool.submit(store.settle)
            eventually(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        settled.result()
        store.commit(submission(), MARK)
        postgres.sql("UPDATE server SET commits = 1", url)
        with pytest.raises(Unavailable, match="rolled back"):
            store.commit(submission(2), MARK)


@pytest.mark.parametrize(
    "url",
    [
        "mysql://ada:hunter2@127.0.0.1/x",
        "ada:hunter2@127.0.0.1/x",
        "postgresql://ada:x@hunter2@127.0.0.1/x",
        "postgresql://ada:x/hunter2@127.0.0.1/x",
        "postgresql://ada:hunter2/x",
        "postgresql://ada:hunter2%zz@127.0.0.1/x",
        "postgresql://ada:hunter2@127.0.0.1/x?colour=red",
        "postgresql://ada:hunter2\udcff@127.0.0.1/x",
    ],
    ids=ascii,
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(BadInput, match="postgresql://USER") as refusal:
        Postgres(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "PostgreSQL", "postgresql+psycopg"])
def test_every_usual_spelling_of_a_url_is_accepted(scheme):
    assert Postgres(f"{scheme}://ada:hunter2@db:5/x?sslmode=require\n").name == "postgresql://db:5/x"


def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    with pytest.raises(BadInput, match="UTF8"):
        Store(*engines(postgres.new_database("ENCODING LATIN1 TEMPLATE template0")))


# Copying


def history(id):
    writes = submission(id, key=f"k{id}", attempts=[(10, 30), (40, None)])
    writes.notes.append(Note("job submitted", id, {"user": "Zoë"}))
    writes.nodes.append(NodeRecord("z", "pool", ("GPU-1",), 1500, 2**40, NodeState.READY, "fans 🔥"))
    add_tree(writes, BudgetTree([Budget("a", id)]))
    return writes


def contents(place):
    _, reader = engines(place)
    with reader.connect() as db:
        rows = {
            name: db.execute(t.select().order_by(*t.primary_key)).all() for name, t in schema.metadata.tables.items()
        }
    reader.dispose()
    return rows


def test_a_copy_through_both_kinds_of_database_is_the_same_and_can_be_carried_on(store, place, postgres, tmp_path):
    for id in range(1, 4):
        store.commit(history(id), MARK)
    store.move_to(Site("key", "caf\udce9"))
    backup, restored = str(tmp_path / "backup?#%41.db"), postgres.new_database()
    assert copy.copy(place, backup) == copy.copy(backup, restored) == {t: len(r) for t, r in contents(place).items()}
    assert stat.S_IMODE(Path(backup).stat().st_mode) == 0o600
    for copied in (backup, restored):
        assert contents(copied) == contents(place)
        with closing(Store(*engines(copied))) as again:
            again.commit(history(4), MARK)
            assert [budget.share for budget in again.budgets()] == [4]


def test_a_copy_is_of_one_moment_though_the_source_changes(store, place, tmp_path, monkeypatch):
    def then_commit(*arguments):
        store.commit(history(next(ids)), MARK)
        return copy_table(*arguments)

    store.commit(history(1), MARK)
    before, ids, copy_table = contents(place), count(2), copy._copy_table
    monkeypatch.setattr(copy, "_copy_table", then_commit)
    copy.copy(place, str(tmp_path / "backup.db"))
    assert contents(str(tmp_path / "backup.db")) == before != contents(place)


def test_a_copy_overwrites_nothing_and_a_failed_one_leaves_nothing(store, place, new_place, monkeypatch):
    store.commit(history(1), MARK)
    target = new_place()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(copy, "_copy_table", lambda *_: 1 / 0)
        copy.copy(place, target)
    copy.copy(place, target)
    store.commit(history(2), MARK)
    with pytest.raises(BadInput, match=r"exists|not empty"):
        copy.copy(place, target)
    assert len(contents(target)["jobs"]) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [(None, "no file"), (b"", "not a fairgpu database"), (b"noise" * 999, "a SQLite file")],
    ids=["missing", "empty", "noise"],
)
def test_a_source_that_is_no_database_is_refused(tmp_path, data, message):
    if data is not None:
        (tmp_path / "source").write_bytes(data)
    with pytest.raises(BadInput, match=message):
        copy.copy(str(tmp_path / "source"), str(tmp_path / "target"))
    assert {file.name for file in tmp_path.iterdir()} <= {"source"}
