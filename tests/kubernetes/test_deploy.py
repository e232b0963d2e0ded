"""The files in deploy/, as far as a cluster without the server's image can judge them."""

import json
from pathlib import Path

import pytest

from fairgpu.cli.commands.serve import serve
from fairgpu.config import load_config
from fairgpu.errors import BadInput
from fairgpu.executors.kubernetes import connect
from fairgpu.spec import JobSpec

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_the_manifests_are_accepted_and_fit_the_server(kubernetes, tmp_path, caplog):
    # A pod that falls short of its namespace's security level gets a warning.
    strictly = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    applied = json.loads(kubernetes.kubectl("apply", "-k", DEPLOY, "-o", "json", *strictly))["items"]
    kinds = {part["kind"]: part for part in applied}
    pod = kinds["Deployment"]["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert kinds["Service"]["spec"]["selector"].items() <= pod["metadata"]["labels"].items()

    options = serve.make_context("serve", container["args"][1:]).params
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    mounted = {Path(mount["mountPath"]): volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert options["port"] == container["ports"][0]["containerPort"]
    env = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert "emptyDir" in mounted[Path(env["FAIRGPU_HOME"]).parent]  # the volume's own top folder is open to all
    assert "secret" in mounted[options["tls_cert"].parent]
    assert mounted[options["config"].parent]["configMap"]["name"] == kinds["ConfigMap"]["metadata"]["name"]

    for name, text in kinds["ConfigMap"]["data"].items():
        (tmp_path / name).write_text(text)
    settings = load_config(tmp_path / options["config"].name).kubernetes
    claims = {(part["metadata"]["namespace"], part["metadata"]["name"]) for part in applied if "Claim" in part["kind"]}
    (checkpoints,) = settings.pod_template["spec"]["volumes"]
    assert claims == {
        ("fairgpu", mounted[settings.log_dir]["persistentVolumeClaim"]["claimName"]),
        (settings.namespace, checkpoints["persistentVolumeClaim"]["claimName"]),
    }
    executor = connect(tmp_path, "test", kubernetes.kubeconfig, settings)  # it tries a job's pod in a dry run
    assert not caplog.records
    with pytest.raises(BadInput, match=r"'HOME'.*pod template sets it"):
        executor.check(JobSpec.of(image="image", env={"HF_HOME": "/hub", "HOME": "/home"}))
