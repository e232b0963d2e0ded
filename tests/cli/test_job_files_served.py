"""Scripts and job files, run by a real server."""

import json
import shlex
import subprocess
import sys

import pytest

from fairgpu.errors import BadInput

BUDGETS = "budgets: {language: {share: 1, budgets: {pretraining: {share: 1}}}, vision: {share: 1}}"
SCRIPT = """\
#!/bin/sh
#SBATCH --account=pretraining --gres=gpu:8 --time=2-0 --signal=USR1@5
#SBATCH -J fit -o logs/%x-%j.out --mail-user=ada
echo "$CUDA_VISIBLE_DEVICES $1"
"""


def test_a_script_from_windows_runs_as_it_was_submitted(serve):
    server = serve(BUDGETS)
    client, file = server.client(), server.folder / "fit.sh"
    blocker = client.submit(["sleep", "600"], budget="vision")
    file.write_text(SCRIPT, "utf-8-sig", newline="\r\n")
    result = server.cli("submit", "--json", "fit.sh", "hello")
    assert "fit.sh, line 3: ignoring --mail-user=ada" in result.stderr
    job = json.loads(result.stdout)
    wanted = {"budget": "language/pretraining", "state": "queued", "timeout": 172800, "min_runtime": 28800, "grace": 35}
    assert {key: job[key] for key in wanted} == wanted
    file.write_text("half edited")
    client.cancel(blocker["id"])
    assert client.wait(job["id"], 60)["state"] == "succeeded"
    assert (server.folder / f"logs/fit-{job['id']}.out").read_text() == "0,1,2,3,4,5,6,7 hello\n"

    (server.folder / "job.yaml").write_text(
        "budget: vision\ngpus: 4\nenv: {A: b}\ncommand: echo $A $PET_NPROC_PER_NODE"
    )
    assert server.cli("run", "job.yaml", "--gpus", "2").stdout == "b 2\n"

    file.write_text(SCRIPT.replace("2-0", "soon"))
    refused = server.cli("run", "fit.sh")
    assert (refused.returncode, len(client.jobs())) == (2, 3)
    assert "fit.sh, line 2: --time" in refused.stderr


def test_a_task_of_a_script_has_slurms_index_and_the_jobs_that_it_submits_its_budget(serve):
    server = serve(BUDGETS)
    (server.folder / "sweep.sh").write_text(
        "#!/bin/sh\n#SBATCH -A vision --array=4 -o %x-%A_%a.out\n"
        "echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $SLURM_SUBMIT_DIR\n"
        f"{shlex.join(server.program)} run --array 0 plain.sh\n"
    )
    (server.folder / "plain.sh").write_text("#!/bin/sh\necho Slurm: $(env | grep ^SLURM_ | grep -vc _ARRAY_)\n")
    result = server.cli("run", "sweep.sh")
    assert "Array 1 (1 task of 0 GPUs) is free for vision" in result.stderr and "SLURM" not in result.stderr
    lines = result.stdout.splitlines()
    assert lines[0] == f"1 4 {server.folder}" and "Slurm: 0" in lines
    assert "sweep.sh-1_4.out" in server.cli("show", "1_4").stdout and (server.folder / "sweep.sh-1_4.out").exists()
    assert "is charged to vision" in lines[1]
    for id in "3", "999":  # of a job that has ended, and of another server's
        assert "say who pays" in server.cli("submit", "true", env=server.env | {"FAIRGPU_JOB_ID": id}).stderr


def test_a_resubmitted_task_takes_the_shard_that_it_had(serve):
    server = serve()
    client = server.client()
    (server.folder / "shards.sh").write_text(
        "#!/bin/sh\n#SBATCH --array=2-8:3 -o %a.out\n"
        "echo $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT $SLURM_ARRAY_TASK_MIN $SLURM_ARRAY_TASK_MAX"
        " $SLURM_ARRAY_TASK_STEP\n[ $SLURM_ARRAY_TASK_ID != 5 ] || [ $FAIRGPU_ATTEMPT = 3 ]\n"
    )
    job = client.wait(int(server.cli("submit", "shards.sh").stdout), 60)
    for _ in range(2):
        job = client.wait(client.resubmit(job["id"])["id"], 60)
    assert (job["state"], job["tasks"]["total"]) == ("succeeded", 1)
    assert (server.folder / "5.out").read_text() == "5 3 2 8 3\n" * 3


def test_a_script_that_exports_nothing_gets_nothing_when_it_is_resubmitted(serve):
    server = serve()
    (server.folder / "clean.sh").write_text(
        "#!/bin/sh\n#SBATCH --export=NONE -o out\necho [$MOOD] $(umask)\n[ $FAIRGPU_ATTEMPT = 2 ]\n"
    )
    for words in ("submit", "clean.sh"), ("resubmit", "1"):
        command = ["sh", "-c", 'umask 027; MOOD=bad exec "$@"', "sh", *server.program, *words]
        done = subprocess.run(command, env=server.env, cwd=server.folder, capture_output=True, check=True)
        server.client().wait(int(done.stdout), 60)
    assert (server.folder / "out").read_text() == "[] 0027\n" * 2


def test_a_script_that_needs_two_smaller_nodes_is_not_given_one_large_one(serve):
    server = serve()
    (server.folder / "spread.sh").write_text("#!/bin/sh\n#SBATCH -G8 --gpus-per-task=1 --ntasks-per-node=4\ntrue\n")
    refused = server.cli("submit", "spread.sh")
    assert (refused.returncode, server.client().jobs()) == (2, []) and "needs 2 nodes" in refused.stderr


def test_sbatch_takes_its_own_command_line(serve):
    server = serve()
    client = server.client()

    def sbatch(*words, script=""):
        command = [sys.executable, "-m", "fairgpu.cli.job_files.sbatch", *words]
        done = subprocess.run(command, env=server.env, cwd=server.folder, input=script, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    (server.folder / "a.sh").write_text("#!/bin/sh\n#SBATCH -J a -G2 --hold -d singleton\ntrue\n")
    assert sbatch("-G1", "a.sh", "-G3") == (0, "Submitted batch job 1\n", "")
    assert sbatch("--parsable", "a.sh") == (0, "2\n", "")
    assert [(job["gpus"], job["after"]) for job in map(client.job, (1, 2))] == [(1, []), (2, ["any:1"])]
    assert sbatch("-WQ", "--wrap", "echo $SLURM_JOB_NAME; exit 3") == (3, "", "")
    assert (server.folder / "slurm-3.out").read_text() == "wrap\n"
    assert sbatch("-W", "-o", "piped", script="#!/bin/sh\necho $SLURM_JOB_NAME\n")[0] == 0
    assert (server.folder / "piped").read_text() == "sbatch\n"
    status, _, said = sbatch("--deadline=noon", "a.sh")
    assert (status, len(client.jobs())) == (2, 4) and said.startswith("sbatch: error: the command line: --deadline")


def test_a_snapshot_refuses_a_path_that_is_not_frozen(serve, tmp_path_factory):
    folder, server = tmp_path_factory.mktemp("code"), serve()
    for name, text in {"a.py": "", "ignored.py": "", ".gitignore": "ignored.py"}.items():
        (folder / name).write_text(text)
    submit = ["submit", "--snapshot", "--dry-run", "python"]
    result = server.cli(*submit, folder / "a.py", cwd=folder)
    assert result.returncode == 2 and "write ./a.py" in result.stderr
    assert "would be charged" in server.cli(*submit, folder / "ignored.py", "/else/c.py", cwd=folder).stderr


def test_a_plain_command_loads_no_reader(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "fairgpu", "submit", sys.executable]
    loaded = subprocess.run(command, env={"FAIRGPU_HOME": str(tmp_path)}, capture_output=True, text=True).stderr
    assert "fairgpu.cli.job_files" in loaded
    assert not [
        name for name in ("ruamel", "fairgpu.slurm", "fairgpu.config", "fairgpu.cli.job_files.script") if name in loaded
    ]


def test_the_python_client_refuses_directives_and_leaves_no_slurm_variable_empty(server, tmp_path):
    client, script = server.client(), tmp_path / "job"
    script.write_text("#!/bin/sh\necho id=$SLURM_JOB_ID\n")
    script.chmod(0o755)
    (tmp_path / "outer.sh").write_text(". ./job\n")
    for command in (
        ["./job"],
        ["sh", "job"],
        ["sh", "-c", "srun echo id=$SLURM_JOB_ID"],
        ["nice", "./job"],
        ["sh", "-e", "outer.sh"],
        ["sh", "-c", "true && ./job"],
    ):
        job = client.wait(client.submit(command, cwd=tmp_path)["id"], 60)["id"]
        assert b"".join(client.logs(job)) == b"id=%d\n" % job
    script.write_text("#!/bin/sh\n#SBATCH --gpus=2\ntrue\n")
    with pytest.raises(BadInput, match="#SBATCH lines"):
        client.submit(["./job"], cwd=tmp_path)
