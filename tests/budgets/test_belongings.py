"""A budget's secrets and volumes reach its own people, whatever is done to jobs or to the tree."""

import pytest

from fairgpu.budgets.proposals import Apply, Archive, Rename, Restore, Set
from fairgpu.budgets.undo import Undo
from fairgpu.config import parse_config
from fairgpu.controller import jobs
from fairgpu.controller.controller import Controller
from fairgpu.errors import BadInput, Forbidden
from fairgpu.executors.kubernetes.manifest import pod_manifest
from fairgpu.executors.kubernetes.settings import Settings
from fairgpu.spec import JobSpec
from tests.support.budgets import EVALUATION, PRETRAINING, TREE, VIDEO, user

BELONGINGS = parse_config(
    """
kubernetes:
  secrets: [hub]
  budgets:
    language/pretraining: {secrets: [corpus-key]}
    vision: {secrets: [wandb], volumes: [{claim: images, path: /data}]}
    vision/video: {volumes: [{claim: films, path: /data}]}
""",
    "test",
).kubernetes.belongings


@pytest.fixture
def rig(rig):
    rig.controller = Controller(rig.store, rig.executor, rig.policy, rig.clock, belongings=BELONGINGS)
    rig.settle()
    return rig


def submit(rig, name, budget, *secrets, **options):
    spec = JobSpec.of(("train",), budget=budget, secrets=secrets, **options)
    return rig.do(lambda lab: jobs.submit(lab.jobs, lab.tokens, user(name), spec, None))


def refusal(rig, *submission):
    with pytest.raises(BadInput) as refused:
        submit(rig, *submission)
    return str(refused.value)


def memberships(rig, job):
    return rig.executor.started[job, 1][0].memberships


def test_a_branchs_belongings_are_for_the_people_of_its_parts_and_not_for_all_who_may_pay(rig):
    rig.change(Set("vision/open", {"share": 1}))
    member, manager = submit(rig, "cy", VIDEO, "wandb", "hub"), submit(rig, "vi", VIDEO, "wandb")
    stranger = submit(rig, "bo", "vision/open", "hub")
    mounted = [BELONGINGS.volumes(memberships(rig, job)) for job in (member, manager, stranger)]
    assert [[volume.claim for volume in volumes] for volumes in mounted] == [["films"], ["images"], []]
    for submission in ("ada", PRETRAINING, "corpus-key"), ("root", VIDEO, "wandb"), ("cy", EVALUATION, "wandb"):
        assert "belongs to" in refusal(rig, *submission)


def test_a_stranger_cannot_tell_a_budgets_secret_from_one_that_does_not_exist(rig):
    real, invented = (refusal(rig, "bo", EVALUATION, name) for name in ("wandb", "wandc"))
    assert real.replace("wandb", "wandc") == invented
    assert invented.endswith("Choose from: hub.")
    assert "Did you mean 'wandb'" in refusal(rig, "cy", VIDEO, "wandc")


def test_a_job_cannot_take_a_secret_to_another_budget_or_outlast_its_owners_membership(rig):
    job = submit(rig, "cy", VIDEO, "wandb", hold=True)
    for by in "cy", "root":
        with pytest.raises(BadInput, match="'wandb' belongs to vision"):
            rig.do(lambda lab, by=by: jobs.update(lab.jobs, user(by), job, budget=EVALUATION))
    rig.change(Set(VIDEO, {"members": ("di",)}))
    rig.do(lambda lab: jobs.hold(lab.jobs, user("cy"), job, False))
    assert memberships(rig, job) == ()


def test_a_job_cannot_write_where_a_withdrawn_volume_was(rig):
    def at_data(job, **settings):
        spec = pod_manifest(rig.executor.started[job, 1][0], 0, "lab", Settings(**settings))["spec"]
        (mount,) = (each for each in spec["containers"][0]["volumeMounts"] if each["mountPath"] == "/data")
        (volume,) = (each for each in spec["volumes"] if each["name"] == mount["name"])
        return "emptyDir" in volume, mount["readOnly"]

    kept, left = submit(rig, "cy", VIDEO), submit(rig, "cy", VIDEO, hold=True)
    rig.change(Set(VIDEO, {"members": ("di",)}))
    rig.do(lambda lab: jobs.hold(lab.jobs, user("cy"), left, False))
    assert at_data(kept, budgets=BELONGINGS.of_budgets) == (False, False)
    assert at_data(left, budgets=BELONGINGS.of_budgets) == at_data(kept) == (True, True)


def test_a_manager_above_a_budget_cannot_join_it_replace_it_or_move_people_into_it(rig):
    def refused(proposal):
        with pytest.raises(Forbidden, match="secrets or volumes of 'language/pretraining'"):
            rig.change(proposal, by="ada")

    refused(Set(PRETRAINING, {"members": ("bo", "ada")}))
    refused(Set(PRETRAINING, {}, add={"members": ["ada"]}))
    refused(Set(PRETRAINING, {"managers": ("ada",)}))
    refused(Set(f"{PRETRAINING}/mine", {"share": 1, "members": ("ada",)}))
    refused(Rename(EVALUATION, f"{PRETRAINING}/evaluation"))
    refused(Rename(PRETRAINING, "language/old"))
    rig.change(Set(PRETRAINING, {"share": 5}), by="ada")
    archived = rig.change(Archive(PRETRAINING), by="ada")["version"]
    refused(Set(PRETRAINING, {"share": 1}, add={"members": ["bo"]}))
    refused(Restore(PRETRAINING))
    refused(Undo(archived))

    rig.change(Undo(archived))
    assert "stay with that path" in rig.change(Rename(PRETRAINING, "language/old"))["warnings"][0]
    assert "may use" in refusal(rig, "cy", EVALUATION, "corpus-key")
    assert "belongs to" not in refusal(rig, "bo", "language/old", "corpus-key")
    refused(Rename(EVALUATION, PRETRAINING))
    refused(Set(PRETRAINING, {"share": 1, "members": ("ada",)}))
    refused(Apply(TREE))
    (warning,) = rig.read(lambda lab: BELONGINGS.unusable(lab.scheduler.tree))
    assert "'language/pretraining', which is no budget" in warning


def test_a_budgets_own_manager_still_staffs_and_divides_it(rig):
    rig.change(Set("vision/audio", {"share": 1, "members": ("di",)}), by="vi")
    rig.change(Rename("vision/audio", "vision/sound"), by="vi")
    assert memberships(rig, submit(rig, "di", "vision/sound", "wandb")) == ("vision/sound", "vision")
