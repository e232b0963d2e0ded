"""Each script runs under a real Slurm and under fairgpu, and must end alike and leave the same files.

A comment `# flags: ...` gives options that go before the script, and `# arguments: ...` what follows it.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.needs import lacking
from tests.support.server import Server
from tests.support.slurm import NEWER, needs_database
from tests.support.waiting import eventually

pytestmark = [pytest.mark.xdist_group("slurm"), needs_database]

HERE = Path(__file__).parent
LOCAL_SLURM = HERE.parent / "support" / "local-slurm"
SCRIPTS = sorted(path.stem for path in (HERE / "scripts").iterdir())
PATIENCE = 400
# Each release of Slurm sets only one of these, and fairgpu sets both.
PER_TASK = "SLURM_TRES_PER_TASK" if NEWER else "SLURM_GPUS_PER_TASK"
ENV = {"PATH": "/usr/bin:/bin", "FROM_THE_SUBMITTER": "inherited", "PER_TASK_VARIABLE": PER_TASK}
# Both number their jobs from here, so that an id is like no other number.
FIRST_ID = 770_000
# The server's node is to have the CPUs of a node of the test cluster.
FAIRGPU = "import os; os.sched_getaffinity = lambda _: set(range(16)); from fairgpu.__main__ import main; main()"


def lay_out(name, root):
    """Returns the script's folder, and the words that submit it there."""
    folder = Path(shutil.copytree(HERE / "beside", root / name, ignore=shutil.ignore_patterns("__pycache__")))
    (folder / "logs").mkdir()
    text = Path(shutil.copy(HERE / "scripts" / f"{name}.sh", folder / "job.sh")).read_text()
    flags, arguments = ("".join(re.findall(f"^# {kind}: (.*)", text, re.MULTILINE)) for kind in ("flags", "arguments"))
    return folder, [*shlex.split(flags), "job.sh", *shlex.split(arguments)]


def left_in(folder):
    """Its files, without what differs by rights: ids, places, and each scheduler's own remarks."""

    def plain(text):
        text = re.sub(r"(?m)^(srun|slurmstepd[\w-]*|fairgpu): .*\n", "", text.replace(str(folder), "FOLDER"))
        text = re.sub(rf"\b(node[12]|head|{re.escape(socket.gethostname())})\b", "HOST", text)
        return re.sub(rf"(?<!\d){FIRST_ID // 1000}\d{{3}}(?!\d)", "ID", text)

    files = (path for path in folder.rglob("*") if path.is_file())
    return {plain(str(path.relative_to(folder))): plain(path.read_text()) for path in files}


def under_slurm(root):
    """The exit status of each script's jobs."""

    def slurm(*words, cwd=root):
        settings = [f"{name}={value}" for name, value in ENV.items()]
        command = [LOCAL_SLURM, "run", root / "cluster", "env", "-C", cwd, *settings, *words]
        return subprocess.run(command, env=ENV, stdout=subprocess.PIPE, text=True, check=True).stdout

    hastened = set()

    def is_empty():
        """Slurm would delay a requeue for two minutes. It fails a job that starts again within the same second."""
        for job in set(re.findall(r"(\d+) BeginTime", queue := slurm("squeue", "-h", "-o", "%i %r"))) - hastened:
            slurm("scontrol", "update", f"job={job}", "starttime=now+2")
            hastened.add(job)  # It may start at any moment, and Slurm would then refuse a second update.
        return not queue

    def recorded():
        statuses = {name: [] for name in SCRIPTS}
        for row in slurm("sacct", "-nPX", "-S", "now-1days", "-o", "workdir,exitcode,end").splitlines():
            folder, status, end = row.split("|")
            if end == "Unknown":
                return None
            statuses[Path(folder).relative_to(root / "slurm").parts[0]].append(int(status.partition(":")[0]))
        return all(statuses.values()) and statuses  # The database may not have heard of the last job yet.

    subprocess.run([LOCAL_SLURM, "up", root / "cluster"], env=os.environ | {"FIRST_JOB_ID": str(FIRST_ID)}, check=True)
    try:
        # Those that wait for a warning go first, since Slurm looks at time limits only twice a minute.
        for name in sorted(SCRIPTS, key=lambda name: not name.startswith("warning")):
            folder, words = lay_out(name, root / "slurm")
            slurm("sbatch", *words, cwd=folder)
        eventually(is_empty, PATIENCE)
        return eventually(recorded)
    finally:
        subprocess.run([LOCAL_SLURM, "down", root / "cluster"], check=True)


def under_fairgpu(root):
    """Likewise, or why it was refused. A job that a script submits is told by its folder's files alone."""
    server = Server(root / "server", options=("--fake-gpus", "4"), program=[sys.executable, "-c", FAIRGPU])
    (server.home / "checkpoints" / str(FIRST_ID)).mkdir(parents=True)
    server.home.chmod(0o700)
    server.start()
    try:
        env, client, replies = ENV | {"FAIRGPU_HOME": str(server.home)}, server.client(), {}
        for name in sorted(SCRIPTS, key=lambda name: not name.startswith("warning")):
            folder, words = lay_out(name, root / "fairgpu")
            replies[name] = server.cli("submit", *words, cwd=folder, env=env)
        eventually(lambda: not client.jobs(live=True, limit=1), PATIENCE)

        def status(job):
            return [each["exit_code"] for each in (client.tasks(job["id"]) if job["tasks"] else [job])]

        return {
            n: each.stderr if each.returncode else status(client.job(int(each.stdout))) for n, each in replies.items()
        }
    finally:
        server.close()


@pytest.fixture(scope="module")
def results():
    if os.geteuid() or not shutil.which("slurmctld", path="/usr/sbin"):
        lacking("a real Slurm needs root on Debian, and `tests/support/local-slurm install` to have been run")
    # Munge refuses to start under a folder that others cannot enter, as pytest's are.
    with tempfile.TemporaryDirectory(prefix="fairgpu-slurm-") as name, ThreadPoolExecutor() as pool:
        root = Path(name)
        root.chmod(0o755)
        runs = {"slurm": pool.submit(under_slurm, root), "fairgpu": pool.submit(under_fairgpu, root)}
        yield root, {scheduler: run.result() for scheduler, run in runs.items()}


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_gives_slurms_result(results, script):
    root, statuses = results
    theirs, ours = (left_in(root / scheduler / script) for scheduler in ("slurm", "fairgpu"))
    assert theirs.items() - left_in(HERE / "beside").items() > {("job.sh", theirs["job.sh"])}, "it left nothing"
    assert isinstance(statuses["fairgpu"][script], list), statuses["fairgpu"][script]
    assert set(statuses["fairgpu"][script]) == set(statuses["slurm"][script])
    assert {name: text.splitlines() for name, text in ours.items()} == {
        name: text.splitlines() for name, text in theirs.items()
    }
