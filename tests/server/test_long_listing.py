"""A queue that is longer than the batches in which the server describes it."""

import json
from contextlib import closing

from fairgpu import Client
from fairgpu.api.routes.jobs import BATCH
from fairgpu.client.address import Local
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
