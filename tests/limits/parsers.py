"""Every parser of ours, as a function of bytes, with good inputs to start from. Each may raise only BadInput."""

import gzip
import io
import json
import os
import re
from contextlib import redirect_stderr, suppress
from pathlib import Path
from types import SimpleNamespace

import click

from fairgpu import Client
from fairgpu.cli import params
from fairgpu.cli.commands.submit import given_options, submit
from fairgpu.cli.job_files import with_files
from fairgpu.client import watch
from fairgpu.client.arguments import job_path
from fairgpu.config import load_config
from fairgpu.errors import BadInput, FairgpuError
from fairgpu.importers import import_files
from fairgpu.sim.scenario import load_scenario
from fairgpu.sim.scenario_writer import write_scenario
from fairgpu.slurm import array_indices
from fairgpu.snapshots import archive, ignore
from fairgpu.telemetry import progress
from fairgpu.telemetry.dcgm import parse as parse_dcgm
from fairgpu.units import LONGEST, parse_duration, parse_size
from tests.cli.test_job_files import JOB, Cluster
from tests.sim.test_scenario import JOBS, SCENARIO

ROOT = Path(__file__).parents[2]
PARSERS = {}


def parser(*seeds):
    def register(function):
        PARSERS[function.__name__] = function, [s if isinstance(s, bytes) else s.encode() for s in seeds]
        return function

    return register


def saved(name, data):
    """In the current folder, which fuzz.py has made for the purpose."""
    Path(name).write_bytes(data)
    return Path(name)


@parser("90s", "1h 30m", "1.5d", "2-03:04:05", "0")
def duration(data):
    assert 0 <= parse_duration(os.fsdecode(data)) <= LONGEST


@parser("512M", "1.5 TiB", "0")
def size(data):
    assert parse_size(os.fsdecode(data)) >= 0


@parser("0-9", "[1,3,5-70:4]%2")
def array(data):
    found, _ = array_indices.parse(os.fsdecode(data))
    assert 0 < len(found) <= array_indices.MAX_TASKS and array_indices.parse(array_indices.shorten(found))[0] == found


@parser("7", "12_345")
def job_id(data):
    with suppress(click.BadParameter):
        assert re.fullmatch(r"/jobs/[0-9]+(_[0-9]+)?", job_path(params.JOB(os.fsdecode(data))))


def _examples(*pages):
    texts = [(ROOT / "docs" / f"{page}.md").read_text() for page in pages]
    return [example for text in texts for example in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)]


ALIASES = """\
budgets:
  a: &a {share: {default: 5, h100: 7}, members: &m [bo, cy], min_gpus: 2, preempt_after: 30m, max_gpu_hours: 1.5e3}
  b: {<<: *a, managers: *m}
webhooks: {hosts: [chat.lab:8065]}
retention: {finished: 30d}
"""


@parser(ALIASES, *_examples("configuration", "nodes", "operating", "kubernetes"))
def config(data):
    assert load_config(saved("fairgpu.yaml", data)).policy.window > 0


@parser(SCENARIO)
def scenario(data):
    saved("jobs.csv", JOBS.encode())
    assert load_scenario(saved("scenario.yaml", data)).nodes


DATED = """\
sep=;
Id;Submit;Budget;User;Nodes;GPUs;Duration;Min runtime;Tag
"a";2026-03-01 10:00:00+01:00;vision;bo;1;0,5;1.234,5;0:15:00;x
b;2026-03-02T10:00Z;vision;bo;1;1;1h;0;
"""


@parser(JOBS, DATED, JOBS.encode("utf-16"))
def jobs_csv(data):
    saved("jobs.csv", data)
    assert all(job.duration >= 0 for job in load_scenario(saved("scenario.yaml", SCENARIO.encode())).jobs)


SAMPLES = ROOT / "tests/importers/samples"


@parser(*(path.read_bytes() for path in sorted(SAMPLES.iterdir())))
def importers(data):
    """What is imported must load in the simulator."""
    files = [saved("history", data)] + [SAMPLES / "sacct-P-X-D-epoch.txt"] * (b"gpu:" in data or b"NodeName" in data)
    imported = import_files(files, {})
    write_scenario(imported.scenario, Path("imported"), imported.assumed)
    if imported.scenario.jobs:
        try:
            assert len(load_scenario(Path("imported")).jobs) == len(imported.scenario.jobs)
        except BadInput as error:
            raise AssertionError(error) from None


def _read_job(file):
    try:
        with redirect_stderr(io.StringIO()), submit.make_context("submit", [str(file)]):
            json.dumps(with_files(Cluster(), given_options()), allow_nan=False)
    except BadInput as error:
        assert str(file) in str(error) or "no file" in str(error), error
        raise


SCRIPT = """\
#!/bin/bash
#SBATCH -J 'a b' -A pretraining --nodes=1-2 -n4 -c2 --gpus=h100:4 --mem-per-gpu=1G
#SBATCH --time=1-02:03:04 --time-min 10 --signal=B:USR1@90 --nice=3 --array=0-3%2
#SBATCH -d afterok:1 --export=ALL,A=1 -o %j.out -p h100 --gres=gpu:4 --tres-per-task=gres/gpu:1 -x old[1-2]
srun -n2 sh -c "echo $(scontrol show hostnames)" <<END
$SLURM_JOB_ID
END
"""


@parser(SCRIPT)
def sbatch(data):
    _read_job(saved("job.sh", data))


@parser(JOB)
def job_file(data):
    _read_job(saved("job.yaml", data))


@parser("*a" * 12 + "*b\n" + "**/a/" * 12 + "b", "*.log\n!/a/**/[b-d]?\\ \n**/a/\n[[:digit:]]*a*b\n# c\na/**\n")
def gitignore(data):
    saved(".gitignore", data)
    rules = ignore.Rules().inside(here := bytes(Path.cwd()))
    for path in (b"a" * 200, b"a/" * 60 + b"x.log"):
        rules.ignores(here + b"/" + path, True)


_ENTRIES = [
    archive.header(archive.Entry(b"a", archive.FOLDER)),
    archive.header(archive.Entry(b"a/" + b"n" * 120, archive.FILE, 3)) + b"abc" + archive.padding(3),
    archive.header(archive.Entry(b"a/l", archive.LINK, target=b"t" * 120)),
]
_TAR = b"".join(_ENTRIES) + archive.END


@parser(_TAR, gzip.compress(_TAR, mtime=0))
def snapshot(data):
    """The checksums of a tar are mended, or little would get past them."""
    if not data.startswith(b"\x1f\x8b"):
        blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
        sums = [b"%06o\0 " % (256 + sum(block[:148] + block[156:])) for block in blocks]
        mended = (b[:148] + s + b[156:] if b"ustar" in b else b for b, s in zip(blocks, sums, strict=True))
        data = gzip.compress(b"".join(mended), 1)
    assert len(archive.check(io.BytesIO(data))) == 64


@parser(
    'DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-1a",pod="p\\"q",namespace="lab"} 93\n# HELP x\n'
    'DCGM_FI_DEV_FB_USED{gpu="1"} 1.5e3 1700000000\nDCGM_FI_DEV_XID_ERRORS{gpu="1",GPU_I_ID="2"} 79\n'
)
def dcgm(data):
    for reading in parse_dcgm("node", data).readings:
        assert all(0 <= value <= 1 << 44 for value in reading.signals.values())


@parser("fairgpu: steps=1200 tokens=5e9,\rloss 3 fairgpu: a=.5\n")
def progress_lines(data):
    counters = progress.counters_in(data)
    assert len(counters) <= progress.MAX_UNITS and all(0 <= value <= progress.LARGEST for value in counters.values())


_JOB = b'{"id": 1, "state": "failed", "ended": "2026", "attempts": [{}]}'


@parser(
    b"HTTP/1.1 200 OK\r\nX-Next-Offset: 63\r\nX-End-Offset: 63\r\nContent-Length: %d\r\n\r\n%s" % (len(_JOB), _JOB),
    b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;x\r\n[\r\n1\r\n]\r\n0\r\n\r\n",
    b"HTTP/1.0 200 OK\r\nX-Next-Offset: 63\r\nX-End-Offset: 63\r\n\r\n" + _JOB,
    b'HTTP/1.1 404 No\r\nConnection: close\r\n\r\n{"error": "there is no job 1"}',
)
def replies(data):
    """Any FairgpuError may come out. No socket is opened: each connection reads these bytes."""

    def connect(_):
        stream = io.BufferedReader(io.BytesIO(data.replace(b" 429", b" 428")))  # or it would wait
        return SimpleNamespace(makefile=lambda _: stream, close=stream.close, settimeout=id, sendall=id)

    client = Client(home="home")
    client._transport.address.connect = connect
    with suppress(FairgpuError):
        assert "attempts" in client.job(1)
    with suppress(FairgpuError):
        assert isinstance(client.jobs(), list)
    with suppress(FairgpuError):
        assert watch._read(client._transport, 1, 1, 0, 0, None)[1] >= 0
