"""Credential plugins, against the real API server."""

import asyncio
import json

import pytest

from fairgpu.errors import BadInput
from fairgpu.executors.kubernetes import Settings, connect, credential_plugin
from fairgpu.executors.kubernetes.access import find_cluster
from fairgpu.executors.kubernetes.api import Api, ApiError
from tests.support.cluster import NAMESPACE

V1 = "client.authentication.k8s.io/v1"
SCRIPT = '#!/bin/sh\ncd "$1" && echo "$KUBERNETES_EXEC_INFO" >> runs && cat "$ANSWER"\n'


@pytest.fixture
def kubeconfig(kubernetes, tmp_path, monkeypatch):
    monkeypatch.setattr(credential_plugin, "REST", 0)
    config = json.loads(kubernetes.kubeconfig.read_text())
    section = {"apiVersion": V1, "command": "./plugin", "args": [str(tmp_path)], "interactiveMode": "Never"}
    section |= {"provideClusterInfo": True, "env": [{"name": "ANSWER", "value": "answer"}]}
    config["users"][0]["user"] = {"exec": section}
    (tmp_path / "plugin").write_text(SCRIPT)
    (tmp_path / "plugin").chmod(0o700)
    (tmp_path / "config").write_text(json.dumps(config))
    return tmp_path / "config"


def answer(kubeconfig, version=V1, **status):
    kubeconfig.with_name("answer").write_text(json.dumps({"apiVersion": version, "status": status}))


def test_tokens_and_certificates_are_renewed_when_refused_or_expired(kubernetes, kubeconfig):
    token = json.loads(kubernetes.kubeconfig.read_text())["users"][0]["user"]["token"]
    certificate, key = ((kubernetes.folder / f"pki/admin.{part}").read_text() for part in ("crt", "key"))
    past = "2001-01-01T00:00:00Z"

    def runs():
        return kubeconfig.with_name("runs").read_text().splitlines()

    async def run():
        api = Api(find_cluster(kubeconfig), NAMESPACE)
        answer(kubeconfig, token="revoked")
        with pytest.raises(ApiError, match="Unauthorized"):
            await api.get("absent")
        answer(kubeconfig, clientCertificateData=certificate, clientKeyData=key, expirationTimestamp=past)
        assert await api.may("delete", "nodes", "")
        with pytest.raises(ApiError, match="404"):  # Without the certificate it would be 401 or 403.
            await api.socket("absent", "exec?command=true&stdout=true")
        answer(kubeconfig, token=token)
        before = len(runs())
        assert not any(await asyncio.gather(*(api.may("delete", "nodes", "") for _ in range(8))))
        assert len(runs()) == before + 1
        await api.close()

    asyncio.run(run())
    request = json.loads(runs()[0])
    assert (request["apiVersion"], request["spec"]["interactive"]) == (V1, False)
    assert request["spec"]["cluster"].keys() == {"server", "certificate-authority-data"}


def test_a_plugin_that_fails_is_explained_without_its_secrets(kubeconfig, tmp_path):
    for prepare, words in [
        (lambda: None, "exited with status 1: cat: answer"),
        (lambda: kubeconfig.with_name("answer").write_text("hush"), "did not print an ExecCredential"),
        (lambda: answer(kubeconfig, f"{V1}beta1", token="hush"), "did not answer in"),
        (lambda: answer(kubeconfig, token="hush\nhush"), "neither a usable token nor"),
        (lambda: answer(kubeconfig, clientCertificateData="hush"), "lacks its key"),
        (lambda: kubeconfig.write_text(kubeconfig.read_text().replace('"Never"', '"Always"')), "needs a terminal"),
    ]:
        prepare()
        with pytest.raises(BadInput, match=words) as refusal:
            connect(tmp_path, "test", kubeconfig, Settings(namespace=NAMESPACE))
        assert "hush" not in str(refusal.value)
