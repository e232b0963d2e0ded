"""An ordinary server with work in every state, for one fault to strike."""

from contextlib import contextmanager

from tests.chaos.judge import journal, judge
from tests.chaos.load import CONFIG, GPUS, OPTIONS, UNTIL_TOLD, Load
from tests.support.server import Server
from tests.support.waiting import eventually


class Scene:
    """`ending` and `lasting` run and hold every GPU, and `waiting` is queued behind them."""

    def __init__(self, server, folder):
        self.server, self.client = server, server.client()
        self.load = Load(self.client, folder)
        self.ending = self._submit(UNTIL_TOLD, status=3, gpus=1)
        self.lasting = self._submit(UNTIL_TOLD, status=4, gpus=GPUS - 1)
        self.waiting = self._submit(requeue=False)
        eventually(lambda: len(journal(self.load)["start"]) == 2)
        eventually(lambda: {self.client.job(id)["state"] for id in (self.ending, self.lasting)} == {"running"})

    def end_a_job(self):
        self.load.end(self.ending)
        eventually((self.server.home / f"attempts/{self.ending}.1/exit").exists)

    def recovers(self):
        """With no help, and with the job that ran through it all still running."""
        assert self.server.process.poll() is None, self.server.log
        assert self.load.wait(self.waiting)["state"] == "succeeded"
        assert self.client.job(self.ending)["exit_code"] == 3
        assert self.client.job(self.lasting)["state"] == "running"
        self._submit()
        self.load.end(self.lasting)
        assert "Traceback" not in self.server.log
        judge(self.load, self.server.restart)

    def _submit(self, *args, **options):
        return self.load.submit(*args, min_runtime=UNTIL_TOLD, **options)


@contextmanager
def scene(folder, database=None, home=None):
    server = Server(folder / "server", CONFIG, OPTIONS, home=home)
    if database:
        server.env["FAIRGPU_DATABASE"] = database
    server.start()
    try:
        yield Scene(server, folder / "jobs")
    finally:
        server.kill()
        (folder / "jobs/end-all").touch()
