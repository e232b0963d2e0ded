"""The tables that no feature owns. Times are Unix milliseconds. Any change here needs a migration."""

import json
import zlib
from base64 import b64decode, b64encode
from functools import lru_cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
    text,
)

from fairgpu.slurm.notation import compress_hosts, expand_hosts

_encode = json.JSONEncoder(separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode  # This is twice as fast as `loads` for values as short as most of ours.


class Json(TypeDecorator[Any]):
    """ASCII-only JSON in a text column, so that undecodable bytes in a command survive in any database."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else _encode(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else _decode(value)[0]


class NodeNames(TypeDecorator[frozenset[str]]):
    """A host list such as gpu[01-64], deflated and in base 64, since many jobs may each name a thousand nodes."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: frozenset[str] | None, dialect: Dialect) -> str | None:
        return None if value is None else _pack_names(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> frozenset[str] | None:
        return None if value is None else _unpack_names(value)


@lru_cache(maxsize=1024)
def _pack_names(names: frozenset[str]) -> str:
    return b64encode(zlib.compress(compress_hosts(sorted(names), sort=True).encode())).decode()


@lru_cache(maxsize=1024)
def _unpack_names(packed: str) -> frozenset[str]:
    return frozenset(expand_hosts(zlib.decompress(b64decode(packed)).decode()))


# The tasks of Slurm's arrays, and jobs whose numbers it has used again, have ids above any of its own.
FAR_IDS = 10**10
Serial = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers rows by itself only in an INTEGER key.
metadata = MetaData()
_TYPES: dict[Any, Any] = {int: BigInteger, float: Double, bool: Boolean, str: Text, Literal: Text}


def table_of(name: str, record: type, **types: Any) -> Table:
    """Declare a table with a column for each field of a record, so that a change to the record needs a migration.

    The first field is the key. A field that is no number, flag or text is stored as JSON. `types` overrides the types
    of some columns, or adds columns.
    """
    hints = get_type_hints(record)
    columns: list[Column[Any]] = []
    for field, hint in (hints | {field: Any for field in types if field not in hints}).items():
        nullable = NoneType in get_args(hint)
        kind = get_args(hint)[0] if nullable else hint
        stored = types.get(field) or _TYPES.get(get_origin(kind) or kind, Json)
        columns.append(Column(field, stored, primary_key=not columns, autoincrement=False, nullable=nullable))
    return Table(name, metadata, *columns)


def _partial_index(name: str, columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns.split(), unique=unique, sqlite_where=text(where), postgresql_where=text(where))


# This table has one row.
server = Table(
    "server",
    metadata,
    Column("installation", Text, primary_key=True),
    Column("epoch", BigInteger, nullable=False),  # Each server that takes over raises this.
    Column("commits", BigInteger, nullable=False),
    Column("job_ids_above", BigInteger, nullable=False),  # Lower ids may belong to a database that was replaced.
    Column("time", BigInteger, nullable=False),  # This is the time of the last commit.
    Column("boot_id", Text, nullable=False),
    Column("boot_time", BigInteger, nullable=False),  # That boot was at this time, by the server's clock.
    Column("site", Json),  # The live attempts run here.
    Column("accounts", Json),  # The budgets follow an engine's accounts, which were last reported as this tree.
    Column("history_until", BigInteger),  # Every job that ended in the engine before this time is stored.
    Column("governed", Json),  # The server was told to govern these partitions of Slurm.
)

# Each row is a tree that has been in force, with its grants laid over it.
budget_trees = Table(
    "budget_trees",
    metadata,
    Column("version", Serial, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("author", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("budgets", Json, nullable=False),
    Column("moved", Json),  # These are the old and the new path of a branch. Earlier versions keep the old one.
)

# The first task of an array holds the idempotency key, the command and the row in `contexts` for all of them.
jobs = Table(
    "jobs",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("idempotency_key", Text),
    Column("name", Text, nullable=False),
    Column("command", Json, nullable=False),
    Column("signal", Text, nullable=False),
    Column("image", Text),
    Column("owner", Text, nullable=False),
    Column("budget", Text, nullable=False),
    Column("pool", Text, nullable=False),
    Column("nodes", Integer, nullable=False),
    Column("gpus", Integer, nullable=False),
    Column("millicpus", BigInteger, nullable=False),
    Column("memory", BigInteger, nullable=False),
    Column("min_runtime", BigInteger, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("timeout", BigInteger),
    Column("requeue", Boolean, nullable=False),
    Column("retries", Integer, nullable=False),
    Column("grace", BigInteger, nullable=False),
    Column("submitted", BigInteger, nullable=False),
    Column("queued_at", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("funded", Boolean, nullable=False),
    Column("cancelled", Boolean, nullable=False),
    Column("reservation", Json),
    Column("ended", BigInteger),
    Column("pools", Json),  # If the job accepts several pools, these are all of them.
    Column("array_id", BigInteger),
    Column("array_index", Integer),
    Column("after", Json),
    Column("awaits", Json),  # These dependencies in `after` are not met yet.
    Column("letdown", Json),  # This dependency can never be met.
    Column("held", Boolean, nullable=False, server_default=false()),
    Column("gated", Boolean, nullable=False, server_default=false()),  # The job is not eligible to start.
    Column("delay", BigInteger, nullable=False, server_default="0"),
    Column("fraction", Integer, nullable=False, server_default="0"),  # It is hundredths of one GPU.
    Column("wanted_since", BigInteger),  # The job counts as funded demand from then to `ended`.
    Column("folder", Json),  # The snapshot is unpacked here, with the job's id for %j.
    Column("output", Text),
    Column("held_by", Text),  # This administrator holds the job, so its owner may not release it.
    Column("terminal", Boolean, nullable=False, server_default=false()),
    Column("saves", BigInteger),  # These two are 0 for at the notice, a span, or null for never.
    Column("seen_saving", BigInteger),
    Column("overruns", Integer, nullable=False, server_default="0"),  # This is the job's `unsaved_stops`.
    Column("behind_at", BigInteger, nullable=False, server_default="0"),  # It has been owed GPUs only since then.
    Column("used_lane", Boolean, nullable=False, server_default=false()),
    Column("within_nodes", NodeNames),  # The job may use only these, if there is a value.
    Column("including_nodes", NodeNames),
    Column("first_job", BigInteger),  # A resubmitted job uses the folders of this earlier job.
    Column("earlier_attempts", Integer, nullable=False, server_default="0"),  # So many ran in those folders.
    Column("reference", Json),  # A job that was born in Slurm or Kubernetes has this name there.
    Column("reported", Boolean, nullable=False, server_default=false()),
    Column("watched", Boolean, nullable=False, server_default=false()),
    Column("barred", Json),
    Column("refusal", Json),  # The engine declined the job's last attempt.
    Column("caseless_name", Text, nullable=False, server_default=""),  # SQL may know the cases only of ASCII.
    UniqueConstraint("idempotency_key", "owner", name="one_job_per_key"),
    Index("jobs_by_end", "ended", "id"),
    _partial_index("ended_single_jobs", "ended id", "ended IS NOT NULL AND array_id IS NULL"),
    _partial_index("ended_jobs_by_owner", "owner ended id", "ended IS NOT NULL"),
    Index("jobs_by_submission", "submitted", "id"),
    _partial_index("jobs_by_array", "array_id", "array_id IS NOT NULL"),
    _partial_index("jobs_by_reference", "reference", "reference IS NOT NULL"),
    _partial_index("jobs_by_first", "first_job", "first_job IS NOT NULL"),
)

# An array takes an id from among the jobs', and its tasks take the next ones, or far ones if they are reported.
arrays = Table(
    "arrays",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("indices", Text, nullable=False),
    Column("size", Integer, nullable=False),
    Column("at_once", Integer),
    Column("ends", Json, nullable=False),  # It counts the tasks that have ended in each state.
    Column("ended", BigInteger),
    Index("arrays_by_end", "ended", "id"),
)

# Each row is a period before `wanted_since` in which a job counted as funded demand.
past_demand = Table(
    "past_demand",
    metadata,
    Column("job", BigInteger, ForeignKey("jobs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("pool", Text, nullable=False),
    Column("budget", Text, nullable=False),
    Column("started", BigInteger, nullable=False),
    Column("ended", BigInteger, nullable=False),
    Column("centigpus", BigInteger, nullable=False, server_default="0"),
)

# Each row holds most of an unfinished job's payload, including its secret environment. See payloads.py.
contexts = Table(
    "contexts",
    metadata,
    Column("job", BigInteger, ForeignKey("jobs.id"), primary_key=True, autoincrement=False),
    Column("context", Json, nullable=False),
)

# Each row holds the payload of a job that did not succeed, without its secrets, for `resubmit`.
past_contexts = Table(
    "past_contexts",
    metadata,
    Column("id", BigInteger, ForeignKey("jobs.id"), primary_key=True, autoincrement=False),
    Column("context", Json, nullable=False),
)

# Each row is also a segment of usage, from `started` to `ended`.
attempts = Table(
    "attempts",
    metadata,
    Column("job", BigInteger, ForeignKey("jobs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("slots", Json, nullable=False),
    Column("gpu_uuids", Json, nullable=False),
    Column("started", BigInteger, nullable=False),
    Column("contract", BigInteger, nullable=False),  # This is the minimum runtime, or 0 for spare work.
    Column("debug", Boolean, nullable=False),
    Column("running_since", BigInteger),
    Column("demoted", BigInteger),
    Column("notice", BigInteger),
    Column("cause", Text),
    Column("displaced_by", BigInteger),
    Column("forced", Boolean, nullable=False),
    Column("ended", BigInteger),
    Column("outcome", Text, nullable=False),
    Column("exit_code", Integer),
    Column("message", Text),
    Column("handles", Json),  # The executor finds the ranks that it prepared by these.
    Column("pool", Text),  # The pool and the budget are the job's at the start of the attempt.
    Column("budget", Text),
    Column("displaced_by_label", Text),
    Column("saved", BigInteger),
    Column("save_stamp", BigInteger),  # It identifies that save, so that a repeated report is ignored.
    Column("lost", BigInteger, nullable=False, server_default="0"),  # Each of its GPUs lost this much running time.
    Column("borrowed", Boolean, nullable=False, server_default=false()),  # A stop does not wait for it to save.
    Column("peak_memory", BigInteger),
    # These two are null if the attempt holds what its job asks for, and the job is not a reported one.
    Column("centigpus", BigInteger),
    Column("amounts", Json),  # These are the millicpus, the memory and the fraction of a GPU, by node.
    Column("governed_since", BigInteger, nullable=False, server_default="0"),
    CheckConstraint("ended >= started", name="ends_after_start"),
    _partial_index("one_live_attempt", "job", "ended IS NULL", unique=True),
    _partial_index("attempts_by_displacer", "displaced_by", "displaced_by IS NOT NULL"),
)

# Each row is GPU time, other than usage, that counts against a user's fair share. Expired rows are deleted.
surcharges = Table(
    "surcharges",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("pool", Text, nullable=False),
    Column("budget", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("funded", Boolean, nullable=False),
    Column("started", BigInteger, nullable=False),
    Column("ended", BigInteger, nullable=False),
    Column("centigpus", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Index("surcharges_by_end", "ended"),
)

# Each change to a node adds a row, so that capacity is known for any time. A node's newest row is in force.
node_states = Table(
    "node_states",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("name", Text, nullable=False),
    Column("pool", Text, nullable=False),
    Column("gpu_uuids", Json, nullable=False),
    Column("millicpus", BigInteger, nullable=False),
    Column("memory", BigInteger, nullable=False),
    Column("state", Text),  # This is null once the node is removed.
    Column("drain", Text),  # A person gave this reason for draining the node.
    Column("fault", Text),  # This is any other reason why it is out of service.
)

UNHEALTHY = "(unhealthy)"  # In `outside_use`, this stands for the GPUs that the device plugin has withdrawn.

# Work that bypasses fairgpu held so many of a node's GPUs, not counting any that a job held too.
outside_use = Table(
    "outside_use",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("node", Text, nullable=False),
    Column("namespace", Text, nullable=False),  # This is empty on one machine.
    Column("gpus", Integer, nullable=False),
    Column("started", BigInteger, nullable=False),
    Column("ended", BigInteger),
    Index("outside_use_by_end", "ended", "node"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("digest", Text, nullable=False, unique=True),
    Column("owner", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("expires", BigInteger, nullable=False),
)

# These calls to webhooks have yet to be made. A URL is secret, and is deleted with its row.
messages = Table(
    "messages",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("event", Text, nullable=False),
    Column("text", Json, nullable=False),
    Column("fields", Json, nullable=False),
    Column("url", Text),
)

# This is the audit trail. Nothing is rebuilt from it.
events = Table(
    "events",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("job", BigInteger),
    Column("details", Json, nullable=False),
    _partial_index("events_of_no_job", "at", "job IS NULL"),
)


# Each row is what an attempt did with its GPUs. It is read with the job, and telemetry/ writes it.
attempt_activity = Table(
    "attempt_activity",
    metadata,
    Column("job", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("saved", BigInteger, nullable=False),
    Column("sums", Json, nullable=False),
    Column("idleness", Json, nullable=False),
    Index("activity_by_age", "saved"),
)
