"""`fairgpu exec`, on a server that runs each job as its submitter."""

import pytest

from fairgpu import FairgpuError
from fairgpu.client.address import Remote
from fairgpu.client.sockets import open_socket
from fairgpu.client.transport import Transport

pytestmark = pytest.mark.xdist_group("accounts")

RIGHTS = "grep -E '^(Uid|Gid|Groups|CapEff|NoNewPrivs)' /proc/self/status >/dev/stdout"


def test_only_the_owner_enters_a_job_and_has_the_rights_that_it_has(lab):
    job = lab.submit(f"{RIGHTS}; sleep 600")
    rights = lab.printed(job, r"(?s).*NoNewPrivs:\s1")[0]
    assert lab.out("ada", f'fairgpu exec {job} sh -c "{RIGHTS} && touch /dev/stdout" </dev/null | cat') == rights
    assert lab.out("ada", f"fairgpu exec {job} cat /proc/self/oom_score_adj </dev/null") == "1000"
    for name in ("bo", "cy"):
        with pytest.raises(FairgpuError, match="belongs to ada"):
            open_socket(Transport(Remote(lab.url, lab.tokens[name])), f"/jobs/{job}/exec")
