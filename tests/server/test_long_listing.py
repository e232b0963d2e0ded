"""A queue that is longer than the batches in which the server describes it."""

import json
import re
from contextlib import closing

from fairgpu import Client
from fairgpu.api.routes.jobs import BATCH
from fairgpu.cli.live_jobs import _rows
from fairgpu.client.address import Local
from fairgpu.state.clock import iso
from tests.support.server import Server, http_connection


def test_every_job_is_listed_once_and_in_order(tmp_path):
    with closing(Server(tmp_path, None, ("--fake-gpus", "1"))) as server:
        client = Client(home=server.start().home)
        assert client.jobs(live=True) == []
        array = client.submit(["true"], array=f"0-{BATCH + 4}", hold=True)
        assert [job["array_index"] for job in client.jobs(live=True, limit=2 * BATCH)] == list(range(BATCH + 5))
        with closing(http_connection(Local(str(server.home)))) as connection:
            connection.request("GET", f"/v1/jobs?live=true&limit={2 * BATCH}")
            reply = connection.getresponse()
            assert reply.chunked, "a client gives up on a server that is silent for a minute"
            assert len(json.load(reply)) == BATCH + 5
        client.cancel(array["id"])


def test_a_brief_listing_makes_the_same_table_from_few_full_jobs(serve):
    client = serve("budgets: {a: {share: 1}, b: {share: 3}}").client()
    client.submit(["sleep", "600"], gpus=8, budget="a")
    for number in range(48):
        size = {"gpus": (1, 2, 0.5)[number % 3], "min_runtime": (0, 600, 900, 900)[number // 2 % 4]}
        client.submit(["true"], name=f"n{number}", budget="ab"[number % 2], hold=number > 40, **size)
    client.submit(["true"], array="0-3", budget="b")
    # Estimates move with the clock, so they are compared to within the time between the listings.
    before, brief, after = (
        client.jobs(live=True, fold=True),
        client._brief_jobs(None, None, 1000),
        client.jobs(live=True, fold=True),
    )
    short = [(place, entry) for place, entry in enumerate(brief) if isinstance(entry, list)]
    assert len(short) > 20
    for place, (*_, submitted, start) in short:
        assert iso(submitted) == before[place]["submitted"]
        low, high = before[place]["expected_start"], after[place]["expected_start"]
        assert low["at"] <= iso(start) <= high["at"] if low else start is None

    def without_times(jobs):
        return [[*row[:6], re.sub(r"[0-9][\w.:-]*", "", row[7])] for row in _rows(jobs, narrow=True)]

    assert without_times(brief) == without_times(before)
