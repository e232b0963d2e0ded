"""Every field of spec.py must be known to the API, the client and the command line, and must survive the store."""

from dataclasses import fields, replace
from inspect import signature
from unittest.mock import Mock

from fairgpu import Client
from fairgpu.api.bodies import JobBody, ResubmitBody
from fairgpu.cli.commands.submit import submit
from fairgpu.controller import jobs
from fairgpu.controller.jobs import resubmitting
from fairgpu.spec import JobSpec, Payload, Request
from fairgpu.units import HOUR

SET_BY_THE_SERVER = {
    "within",
    "including",
    "parts",
    "given",
    "allowed",
    "request",
    "payload",
    "origins",
    "user",
    "pools",
    "centigpus",
    "reference",
    "folder",
    "indices",
    "volume_paths",
}
# Give a new option a value here that is not its default.
EXAMPLE = {
    "command": ["train", "caf\udce9"],
    "cwd": "/work",
    "env": {"KEY": "hunter2"},
    "inherited_env": {"OTHER": "hunter2"},
    "webhook": "http://hunter2.invalid",
    "image": "torch:2",
    "secrets": ["hf"],
    "signal": "USR1",
    "snapshot": "0" * 64,
    "script": "#!/bin/sh",
    "output": "%j.out",
    "terminal": True,
    "slurm": {"ntasks": 2},
    "name": "example",
    "budget": "b",
    "pool": ["default", "other"],
    "nodes": 2,
    "gpus": 2,
    "cpus": 1.5,
    "memory": 1 << 20,
    "min_runtime": 7200,
    "priority": 3,
    "timeout": 9000,
    "requeue": False,
    "retries": 2,
    "grace": 12.5,
    "saves": "notice",
    "array": "3-4%1",
    "hold": True,
}


def names(*kinds):
    return {field.name for kind in kinds for field in fields(kind)}


def test_the_api_the_client_and_the_command_line_have_every_option():
    options = names(JobSpec, Request, Payload) - SET_BY_THE_SERVER - {"each"} | {"gpus", "cpus", "memory", "dry_run"}
    assert set(JobBody.model_fields) == options
    assert set(EXAMPLE) == options - {"debug", "after", "dry_run"}
    assert set(signature(Client.submit).parameters) - {"self", "inherit_env"} == options - {"inherited_env"}
    flags = {parameter.name for parameter in submit.params} - {"spare", "file", "as_json"}
    assert flags == options - {"inherited_env", "script", "slurm", "terminal"}


def test_the_defaults_that_the_api_documents_are_those_of_the_spec():
    bare = JobBody(command=["train"])
    assert bare.over(JobSpec()) == JobSpec.of(("train",), given=frozenset(["command"]))
    spelled_out = JobBody(**dict(bare) | {"command": ["train"]}).over(JobSpec())
    assert replace(spelled_out, given=frozenset()) == JobSpec.of(("train",))


def test_every_option_survives_a_restart_and_a_resubmission_and_no_secret_outlives_the_job(rig):
    host = rig.executor.nodes[0]
    rig.executor.nodes += [
        replace(host, name=f"n{i}", pool=pool) for i, pool in enumerate(["default", "other", "other"])
    ]
    rig.restart()
    spec = JobBody(**EXAMPLE).over(JobSpec.of(folder="/copies/%j"))
    assert (spec.request.min_runtime, spec.request.grace, spec.request.each.millicpus) == (2 * HOUR, 12_500, 1500)
    unset = {name for name in names(Payload) if getattr(spec.payload, name) == getattr(Payload(), name)}
    assert unset == {"reference", "indices", "volume_paths"}

    def run(spec):
        array = rig.do(lambda lab: jobs.submit(lab.jobs, lab.tokens, rig.admin, spec, None))
        rig.restart()
        rig.do(lambda lab: jobs.hold(lab.jobs, rig.admin, array, False))
        rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, array))
        rig.end(array + 1, status=143)
        return rig.store.array(array), rig.executor.started[array + 1, 1][0]

    array, first = run(spec)
    assert first.payload == replace(spec.payload, indices="3-4")
    assert first.request == replace(spec.request, user="root", pool="default", pools=("default", "other"))

    executor = Mock(engine=None, **{"is_pruned.return_value": False})
    kept, _ = resubmitting.successor(rig.store, executor, array, ["KEY"], rig.clock.time, None)
    assert kept.payload == replace(first.payload, env={}, inherited_env={}, webhook=None)
    again = {name: EXAMPLE[name] for name in ("env", "inherited_env", "webhook")}
    _, second = run(ResubmitBody(**again).over(kept))
    assert (second.request, second.payload, second.name) == (first.request, first.payload, "example")
