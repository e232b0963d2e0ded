"""A kubeconfig's `exec` section: a program that prints a token or a client certificate, as on EKS, GKE and AKS."""

import asyncio
import base64
import json
import os
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from pathlib import Path

import httpx2 as httpx
from lightkube import ConfigError

from fairgpu.executors.kubernetes.settings import Json

VERSIONS = tuple(f"client.authentication.k8s.io/{version}" for version in ("v1", "v1beta1", "v1alpha1"))
TIMEOUT = 30
REST = 2.0  # The program is not run again within so many seconds, however many calls are refused.


@dataclass(frozen=True, slots=True, eq=False)
class Credential:
    tls: ssl.SSLContext
    token: str | None = field(repr=False)
    expires: float


class Plugin:
    """Several event loops may share it. It raises ConfigError."""

    def __init__(self, section: Json, cluster: Json, folder: Path, make_tls: Callable[[], ssl.SSLContext]) -> None:
        """`section` and `cluster` are parts of the kubeconfig in `folder`."""
        self._version, command = section["apiVersion"], section["command"]
        if self._version not in VERSIONS:
            raise ConfigError(f"its credential plugin's apiVersion must be {VERSIONS[0]} or {VERSIONS[1]}")
        if section.get("interactiveMode") == "Always":
            raise ConfigError(f"its credential plugin {command} needs a terminal, which a server does not have")
        spec: Json = {"interactive": False}
        if section.get("provideClusterInfo"):
            spec["cluster"] = _cluster_info(cluster, folder)
        self._command = [str(folder / command) if "/" in command else command, *(section.get("args") or ())]
        self._env = {each["name"]: each["value"] for each in section.get("env") or ()}
        request = {"apiVersion": self._version, "kind": "ExecCredential", "spec": spec}
        self._env["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)
        self._hint = " ".join((section.get("installHint") or "").split())
        self._make_tls = make_tls
        self._runner = ThreadPoolExecutor(1, "credentials")
        self._latest: Credential | str = ""  # A text says why the last run failed.
        self._ran = -inf

    async def credential(self, refused: Credential | None = None) -> Credential:
        if usable := self._usable(refused):
            return usable
        return await asyncio.wrap_future(self._runner.submit(self._renew, refused))

    def _usable(self, refused: Credential | None) -> Credential | None:
        latest = self._latest
        return latest if isinstance(latest, Credential) and latest != refused and time.time() < latest.expires else None

    def _renew(self, refused: Credential | None) -> Credential:
        if not self._usable(refused) and time.monotonic() >= self._ran + REST:
            try:
                self._latest = self._read(self._run())
            except ConfigError as error:
                self._latest = f"{self._command[0]} {error}"
            self._ran = time.monotonic()
        if isinstance(self._latest, str):
            raise ConfigError(self._latest)
        return self._latest

    def _run(self) -> bytes:
        try:
            done = subprocess.run(
                self._command, env=os.environ | self._env, input=b"", capture_output=True, timeout=TIMEOUT, check=False
            )
        except OSError as error:
            raise ConfigError(f"cannot be run: {error.strerror}. {self._hint}".rstrip(". ")) from None
        except subprocess.TimeoutExpired:
            raise ConfigError(f"gave no answer in {TIMEOUT} seconds") from None
        if done.returncode:
            complaint = " ".join(done.stderr.decode(errors="replace").split())[-300:]
            raise ConfigError(f"exited with status {done.returncode}: {complaint}".rstrip(": "))
        return done.stdout

    def _read(self, output: bytes) -> Credential:
        """No message may quote the output, which is secret."""
        try:
            answer = json.loads(output)
            version, status = answer["apiVersion"], answer["status"]
            token, certificate, key = (
                (status.get(name) or "").strip() for name in ("token", "clientCertificateData", "clientKeyData")
            )
            expires = datetime.fromisoformat(end).timestamp() if (end := status.get("expirationTimestamp")) else inf
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ConfigError("did not print an ExecCredential") from None
        if version != self._version:
            raise ConfigError(f"did not answer in {self._version}, which the kubeconfig names")
        if not (token or certificate) or not (token.isascii() and token.isprintable()):
            raise ConfigError("printed neither a usable token nor a certificate")
        tls = self._make_tls()
        if certificate:
            try:
                with tempfile.NamedTemporaryFile("w") as file:  # The ssl module reads keys only from files.
                    print(certificate, key, sep="\n", file=file, flush=True)
                    tls.load_cert_chain(file.name, password="")
            except ssl.SSLError:
                raise ConfigError("printed a certificate that is malformed, or lacks its key") from None
        return Credential(tls, token or None, expires)


class PluginTransport(httpx.AsyncBaseTransport):
    """It sends one request at a time. A connection keeps its first certificate, so each credential gets a new one."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self._open: tuple[Credential, httpx.AsyncHTTPTransport] | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await self._send(request, used := await self._plugin.credential())
        if response.status_code != 401:
            return response
        await response.aclose()
        return await self._send(request, await self._plugin.credential(refused=used))

    async def aclose(self) -> None:
        if self._open:
            await self._open[1].aclose()

    async def _send(self, request: httpx.Request, credential: Credential) -> httpx.Response:
        if not self._open or self._open[0] is not credential:
            await self.aclose()
            self._open = credential, httpx.AsyncHTTPTransport(verify=credential.tls, trust_env=False)
        request.headers.pop("Authorization", None)
        if credential.token:
            request.headers["Authorization"] = f"Bearer {credential.token}"
        return await self._open[1].handle_async_request(request)


def _cluster_info(cluster: Json, folder: Path) -> Json:
    shown = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")
    info = {key: cluster[key] for key in shown if key in cluster}
    if authority := cluster.get("certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode((folder / authority).read_bytes()).decode()
    for each in cluster.get("extensions") or ():
        if each["name"] == "client.authentication.k8s.io/exec":
            info["config"] = each["extension"]
    return info
