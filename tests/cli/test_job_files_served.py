"""Scripts and job files, run by a real server."""

import json
import subprocess
import sys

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
    wanted = {"budget": "language/pretraining", "state": "queued", "timeout": 172800, "min_runtime": 28800, "grace": 5}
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


def test_a_plain_command_loads_no_reader(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "fairgpu", "submit", sys.executable]
    loaded = subprocess.run(command, env={"FAIRGPU_HOME": str(tmp_path)}, capture_output=True, text=True).stderr
    assert "fairgpu.cli.job_files" in loaded
    assert not [name for name in ("ruamel", "sbatch", "fairgpu.config", "fairgpu.cli.script") if name in loaded]
