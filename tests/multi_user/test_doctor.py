import json

import pytest

from tests.support.machine import HOME

pytestmark = pytest.mark.xdist_group("accounts")


def doctor(lab, user):
    done = lab.run(user, "fairgpu doctor --json")
    findings = json.loads(done.stdout)
    problems = [found for found in findings if found["status"] == "problem"]
    assert done.returncode == bool(problems)
    return {found["check"]: found["status"] for found in findings}, problems


def test_a_user_learns_what_they_can_without_root(lab):
    statuses, problems = doctor(lab, "ada")
    assert {found["check"] for found in problems} <= {"program"}  # the checkout may be anyone's
    assert [statuses[check] for check in ("account", "budget", "launcher", "database")] == [*["ok"] * 3, "skipped"]


def test_its_remedies_mend_the_folder_and_it_finds_code_that_root_should_not_run(lab):
    own = f"{HOME}/users/{lab.uids['ada']}"
    lab.ada.wait(lab.submit("true"))
    lab.out("root", f"chmod 644 {HOME}/fairgpu.db; chown bo {own}; install -m 666 /dev/null /opt/fairgpu/hook.pth")
    statuses, problems = doctor(lab, "root")
    lab.out("root", "rm /opt/fairgpu/hook.pth")
    assert statuses["database"] == "ok"
    assert [found["check"] for found in problems] == ["folder", "folder", "program"]
    for found in problems[:2]:
        lab.out("root", found["remedy"].split("`")[1])
    assert lab.out("root", f"stat -c '%a %U' {HOME}/fairgpu.db {own}").split() == ["600", "fairgpu", "700", "ada"]


def test_a_program_that_only_root_can_read_is_caught_by_doctor_and_by_serve(lab):
    script = "chmod 700 /opt/fairgpu; fairgpu doctor; fairgpu serve --multi-user; chmod 755 /opt/fairgpu"
    done = lab.run("root", script)
    assert "/opt/fairgpu is closed to other accounts" in done.stdout
    assert "/opt/fairgpu is closed to other accounts" in done.stderr
