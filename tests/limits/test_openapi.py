"""Schemathesis makes requests from /openapi.json, good and bad, and holds each reply to what that promises.

FAIRGPU_TEST_EXAMPLES=100 makes a longer run, on both databases, with boundary values and chains of requests.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fairgpu import Client
from tests.support.routes import ASK, BUDGET, CONFIG, JOB

EXAMPLES = int(os.environ.get("FAIRGPU_TEST_EXAMPLES", 0))
HOOKS = Path(__file__).with_name("openapi_hooks.py")
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
]
# Some requests name things that exist, or few would get past a 404. No long poll waits.
SETTINGS = """
hooks = "{hooks}"

[dictionaries]
ids = {{ values = [1, 2, 3, 4] }}
jobs = {{ values = ["1", "2", "3", "4", "4_1"] }}
budgets = {{ values = ["{budget}", "vision", "language", "new"] }}
nodes = {{ values = ["{node}"] }}
reasons = {{ values = ["test"] }}

[parameters]
"query.wait" = 0
"path.version" = {{ dictionary = "ids", probability = 0.6 }}
"path.name" = {{ dictionary = "nodes", probability = 0.6 }}
"path.path" = {{ dictionary = "budgets", probability = 0.6 }}
"body.path" = {{ dictionary = "budgets", probability = 0.8 }}
"body.budget" = {{ dictionary = "budgets", probability = 0.8 }}
"body.reason" = {{ dictionary = "reasons", probability = 0.8 }}

[[operations]]
include-path-regex = "^/v1/jobs/"
parameters = {{ "path.id" = {{ dictionary = "jobs", probability = 0.7 }} }}

[[operations]]
include-path-regex = "^/v1/(grants|requests|maintenance|tokens|previews)/"
parameters = {{ "path.id" = {{ dictionary = "ids", probability = 0.7 }} }}
"""


def furnish(client):
    for options in ({}, {"gpus": 8}, {"hold": True}, {"array": "0-2"}):
        client.submit(**JOB, **options)
    client.grant(**ASK)
    client.request_share(**ASK)
    client.create_token()
    client.add_maintenance(delay="1000d", duration="1m")


@pytest.mark.parametrize("database", ["sqlite", "postgres"] if EXAMPLES else ["sqlite"])
def test_no_request_is_a_server_error_and_every_reply_is_as_declared(capped, database, request):
    options = ("--database", request.getfixturevalue("postgres").new_database()) if database == "postgres" else ()
    server = capped(config=CONFIG, options=options)
    furnish(client := Client(server.url, "as-admin"))  # not the server's own user, who may name any webhook
    (server.folder / "schemathesis.toml").write_text(
        SETTINGS.format(hooks=HOOKS, budget=BUDGET, node=client.nodes()[0]["name"])
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--no-color"]
    command += ["-H", "Authorization: Bearer as-admin", "--checks", ",".join(CHECKS), "--max-redirects", "0"]
    command += ["--suppress-health-check", "all", "--generation-database", "none", "--no-shrink"]
    command += ["--continue-on-failure", "--request-timeout", "120", "--max-examples", str(EXAMPLES or 5)]
    command += [] if EXAMPLES else ["--phases", "fuzzing", "--seed", "1"]
    result = subprocess.run(
        command, cwd=server.folder, env=server.env | {"NO_PROXY": "*"}, capture_output=True, text=True
    )
    print(result.stdout, result.stderr)
    assert "level=error" not in server.log
    assert result.returncode == 0
    assert server.restart().client().jobs(), "what was stored can be read back"
