"""The numbers under Limits in docs/configuration.md are the code's."""

import re
from itertools import count
from pathlib import Path

from pydantic import TypeAdapter

from fairgpu import units
from fairgpu import yaml_values as document
from fairgpu.api import app, bodies, connections, rate_limits
from fairgpu.api.routes import jobs
from fairgpu.budgets import proposals, requests
from fairgpu.cli.commands import queue
from fairgpu.client.transport import RATE_LIMIT_WAIT
from fairgpu.controller import tokens
from fairgpu.controller.jobs import dependencies, submitting
from fairgpu.core import budgets
from fairgpu.executors.kubernetes import job_checks
from fairgpu.executors.local import terminal_relay
from fairgpu.executors.local.supervision import log_writer
from fairgpu.health import maintenance
from fairgpu.importers import formats
from fairgpu.server import http_server
from fairgpu.sim import jobs_file, scenario
from fairgpu.slurm import array_indices
from fairgpu.snapshots import archive, ignore, store
from fairgpu.tables import table
from fairgpu.units import MAX_SCRIPT

PAGE = (Path(__file__).parents[2] / "docs/configuration.md").read_text().partition("\n## Limits\n")[2]
SIZES = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def schema(kind):
    return TypeAdapter(kind).json_schema()


CODE = {
    "Requests, for each user": [*rate_limits.REQUESTS],
    "Time on reads, for each user and route": [*rate_limits.ROUTE_TIME],
    "Time on reads, for each user": [*rate_limits.USER_TIME],
    "Time on changes, for each user": [*rate_limits.SCHEDULER_TIME],
    "Open requests, for each user": [rate_limits.MAX_OPEN],
    "Failed sign-ins, for each address": [*rate_limits.FAILED_SIGN_INS],
    "Connections, for each address": [connections.MAX_CONNECTIONS],
    "Unfinished requests, for each address": [connections.MAX_ARRIVING],
    "Body": [app.MAX_BODY],
    "Keys in an object or an environment": [bodies.MAX_KEYS],
    "Headers": [connections.MAX_HEADERS, connections.MAX_HEAD],
    "Time to send a request": [connections.REQUEST_TIMEOUT],
    "Long poll": [schema(jobs.LongPoll)["maximum"]],
    "Jobs in a listing": [queue.MOST],
    "WebSocket message": [http_server.MAX_MESSAGE],
    "Unfinished jobs, for each user": [submitting.MAX_JOBS_PER_USER],
    "Tasks in an array": [array_indices.MAX_TASKS],
    "Dependencies": [schema(bodies.JobBody)["properties"]["after"]["maxItems"], dependencies.MAX_IN_ALL],
    "Name of a job or user": [schema(bodies.Name)["maxLength"]],
    "Reason or purpose": [schema(bodies.Sentence)["maxLength"]],
    "Any duration": [units.LONGEST / units.DAY],
    "Script": [MAX_SCRIPT, job_checks.LONGEST_SCRIPT],
    "Argument or variable": [bodies.MAX_WORD],
    "Log, for each attempt and rank": [log_writer.LIMIT, log_writer.HEAD, log_writer.TAIL],
    "Viewers of a shell": [terminal_relay.MAX_VIEWERS],
    "Snapshot": [archive.MAX_BYTES, archive.MAX_FILES],
    "Snapshots, for each user": [store.MAX_PER_USER],
    "`.gitignore`": [ignore.MAX_BYTES],
    "Budgets": [budgets.MAX_BUDGETS, budgets.MAX_DEPTH],
    "Name of a budget": [next(size for size in count(1) if not budgets._NAME.fullmatch("a" * (size + 1)))],
    "Share": [budgets.MAX_SHARE],
    "Planned and active grants, for each budget": [proposals.MAX_LIVE_GRANTS],
    "Pending requests, for each user": [requests.MAX_PENDING],
    "Maintenance windows": [maintenance.MAX_WINDOWS],
    "Tokens, for each user": [tokens.MAX_TOKENS_PER_USER],
    "Browser sessions, for each user": [tokens.MAX_SESSIONS_PER_USER],
    "YAML": [document.MAX_BYTES, document.MAX_NESTING, document.MAX_VALUES],
    "Nodes in a scenario": [scenario.MAX_NODES, scenario.MAX_GPUS_PER_NODE],
    "`jobs.csv`": [jobs_file.MAX_BYTES, jobs_file.MAX_JOBS, table.MAX_LINE],
    "Id, user or tag in `jobs.csv`": [jobs_file.MAX_TEXT],
    "File to import": [formats.MAX_BYTES],
}


def numbers(cell):
    found = re.findall(r"([0-9][0-9,.]*) ?([KMG]iB)?", cell)
    return [float(digits.replace(",", "")) * SIZES[unit] for digits, unit in found]


def test_every_row():
    rows = re.findall(r"^\| ([^|*]+) \| ([^|]+) \|", PAGE, re.MULTILINE)[1:]
    assert {name: numbers(cell) for name, cell in rows} == CODE


def test_the_clients_patience():
    assert f"for {RATE_LIMIT_WAIT // 60} minutes" in " ".join(PAGE.split())
