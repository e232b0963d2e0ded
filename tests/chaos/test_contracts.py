"""A minimum runtime through a restart, by the job's own clock."""

from tests.chaos.judge import journal, judge
from tests.chaos.load import CONFIG, GPUS, OPTIONS, UNTIL_TOLD, Load
from tests.support.waiting import eventually


def test_a_job_hears_no_notice_inside_its_minimum_runtime_though_the_server_is_killed(serve, tmp_path):
    server = serve(CONFIG, OPTIONS)
    load = Load(server.client(), tmp_path / "jobs")
    load.submit(UNTIL_TOLD, gpus=GPUS, budget="b", min_runtime=6, saves="notice", requeue=False)
    eventually(lambda: journal(load)["start"])
    load.submit(gpus=GPUS)
    server.kill()
    server.start()
    assert judge(load, server.restart)["notices_to_funded_work"] == 1
