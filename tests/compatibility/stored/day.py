"""The work that leaves a row in every table, and a job in every state. Whatever a new format stores belongs here too.

Each unfinished job succeeds when it next starts, so that the test can run them all.
"""

import signal

from fairgpu import Client
from fairgpu.client.snapshots import upload
from tests.support.waiting import eventually

CONFIG = """\
budgets:
  language:
    share: {default: 50, h100: 70}
    managers: [ada]
    budgets:
      pretraining: {share: 70, members: [ada, bo], purpose: Next base model}
      evaluation: {share: 30, max_gpu_hours: 500}
  vision: {share: 50, min_gpus: 1}
  speech: {share: 5}
policy: {debug_runtime: 0}
webhooks: {hosts: ['127.0.0.1:1']}  # Nothing listens there, so a call stays stored.
health:
  max_out: 3
  checks: [{name: disk, command: [sh, -c, 'test $FAIRGPU_NODE != old-1 -a ! -e $FAIRGPU_NODE.sick'], every: 2s}]
  repair: {command: [sh, -c, 'test -e $FAIRGPU_NODE.sick && rm $FAIRGPU_NODE.sick'], tries: 1}
"""
PRETRAINING, EVALUATION = "language/pretraining", "language/evaluation"
LOGIN = {"inherited_env": {"PATH": "/usr/bin:/bin"}}  # Without one, the server would store its own.
# A job starts in its checkpoint folder.
TRAIN = "if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"


class Day:
    def __init__(self, server):
        self.server, self.admin, self.ids = server, server.client(), {}
        self.tokens = {user: self.admin.create_token(user=user, name="laptop")["token"] for user in ("ada", "bo")}
        self.ada, self.bo = (Client(server.url, token) for token in self.tokens.values())

    def run(self):
        self.finish_jobs()
        self.change_budgets()
        self.tend_nodes()
        self.fill_the_gpus()
        self.fill_the_queue()
        self.hear_from_an_engine()

    def submit(self, name, shell="true", until=None, user="ada", budget=PRETRAINING, **options):
        """Over HTTP, since the client would add this machine's folder and environment."""
        body = {"name": name, "command": ["sh", "-c", shell], "budget": budget, "pool": "h100", **LOGIN, **options}
        status, job = self.server.http("POST", "/v1/jobs", body, self.tokens[user], {"Idempotency-Key": name})
        assert status == 201, job
        self.ids[name] = job["id"]
        if until:
            self.wait(name, until)
        if until == "running":
            eventually((self.server.home / f"checkpoints/{job['id']}/step").exists)
        return job["id"]

    def wait(self, name, state):
        eventually(lambda: self.admin.job(self.ids[name])["state"] == state)

    def finish_jobs(self):
        done = self.submit(
            "succeeded", "echo fairgpu: steps=120; echo fairgpu: saved; sleep 1", "succeeded", nodes=2, gpus=4, cpus=1.5
        )
        eventually(lambda: self.admin.job(done)["activity"])
        failed = self.submit("failed", "echo no data; exit 2", "failed", user="bo", budget="vision", retries=1)
        self.submit("timed out", "sleep 60", "failed", budget="speech", timeout=0.3)
        self.submit("let down", until="cancelled", after=[str(failed)])
        self.submit("preempted", TRAIN, "running", pool="l4", gpus=4, min_runtime=0, requeue=False)
        self.submit("finished array", until="succeeded", pool="l4", array="3", budget=EVALUATION)
        self.submit("drained", TRAIN, "running", pool="l4", memory=1 << 30, signal="INT")
        self.admin.drain("l4-0", reason="new cables", force=True)
        self.wait("drained", "queued")
        self.admin.resume("l4-0")
        self.wait("drained", "succeeded")

    def change_budgets(self):
        self.admin.move_budget("speech", "audio", reason="a wider brief")
        self.admin.archive_budget("audio", reason="the project is over")
        mistake = self.ada.set_budget(EVALUATION, share=3, limits={"max_gpus": 6}, reason="a typo")
        self.ada.undo_budget_change(mistake["version"])
        revoked = self.admin.grant("vision", share=90, duration="1d", reason="a demo")
        self.admin.revoke_grant(revoked["grant"]["id"], reason="it was called off")
        self.ada.approve_request(self.bo.request_share(PRETRAINING, share=80, duration="3d", reason="a deadline")["id"])
        self.ada.decline_request(self.bo.request_share(PRETRAINING, share=99, reason="why not")["id"], reason="no")
        self.bo.request_share(PRETRAINING, share=60, reason="two new people")

    def tend_nodes(self):
        (self.server.folder / "old-0.sick").touch()
        eventually(lambda: {repair["state"] for repair in self.admin.repairs()} == {"repaired", "escalated"})
        self.admin.drain("old-2", reason="to be sold")
        self.admin.add_maintenance(["h100-1"], delay="20d", duration="2h", reason="firmware")

    def fill_the_gpus(self):
        self.submit("starting", until="starting", pool="l4")
        self.ada.cancel(self.submit("stopping", f"trap '' TERM; {TRAIN}", "running", pool="l4", grace=600))
        self.submit("fraction", TRAIN, "running", pool="l4", gpus=0.25, user="bo", budget="vision")
        self.submit("still running", TRAIN, "running", pool="l4", gpus=0)
        self.submit("ends unseen", TRAIN, "running", pool="l4", gpus=0.5)
        self.submit("gang", TRAIN, "running", nodes=2, gpus=4, min_runtime=7200)

    def fill_the_queue(self):
        self.submit("reserved", nodes=2, gpus=4, user="bo", budget="vision")
        eventually(lambda: any(node["reserved_for"] for node in self.admin.nodes()))
        array = self.submit("array", "test $FAIRGPU_ARRAY_INDEX -lt 3", array="0-2%2", budget=EVALUATION)
        self.submit("after each", array="0-2", after=[f"each:{array}"], gpus=0)
        self.submit("after any", after=[f"any:{self.ids['gang']}"], min_runtime=0)
        self.submit("two pools", 'test "$RATE" = 0.1', pool=["h100", "l4"], gpus=4, env={"RATE": "0.1"}, saves=3600)
        self.submit("held", hold=True, terminal=True)
        self.admin.hold(self.submit("held by an administrator", user="bo"))
        self.ada.update(self.submit("updated"), budget=EVALUATION, priority=5)
        script = '#!/bin/sh\n#SBATCH --gpus=1\ncd "$SLURM_SUBMIT_DIR" && echo scripted\n'
        self.submit("script", command=["train.sh"], output="%j.out", script=script)
        (code := self.server.folder / "code").mkdir()
        (code / "note.txt").write_text("frozen\n")
        self.submit("snapshot", "cat note.txt", snapshot=upload(self.ada._transport, str(code), "", 10, False))
        again = {"name": "resubmitted", "pool": "h100", "min_runtime": 60, "saves": "notice", **LOGIN}
        path = f"/v1/jobs/{self.ids['preempted']}/resubmit"
        assert self.server.http("POST", path, again, self.tokens["ada"])[0] == 201
        self.ada.cancel(self.submit("announced", hold=True, webhook="http://127.0.0.1:1/"))

    def hear_from_an_engine(self):
        """stand_in.py has the jobs."""
        self.server.process.send_signal(signal.SIGUSR2)
        eventually(lambda: self.admin.job(103)["held"] and self.admin.job(100)["ended"])

    def end_a_job_unseen(self):
        """Once the database is copied, so that only the attempt's folder knows."""
        (self.server.home / f"checkpoints/{self.ids['ends unseen']}/end").touch()
        self.wait("ends unseen", "failed")

    def let_all_end(self):
        for folder in self.server.home.glob("checkpoints/*"):
            (folder / "end").touch()
        if self._engine_has_jobs():
            self.server.process.send_signal(signal.SIGUSR2)
            eventually(lambda: not self._engine_has_jobs())

    def _engine_has_jobs(self):
        return any(job["reference"] for job in self.admin.jobs(live=True))
