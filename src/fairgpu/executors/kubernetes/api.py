"""The few calls to the API server, on plain JSON.

lightkube reads the kubeconfig. Its typed client has no preconditions on a delete, no `sinceTime` on a log and
no bookmarks on a watch, and safety here rests on those, so the requests are our own.
"""

import asyncio
import json
import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx2 as httpx
from lightkube import ConfigError
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from fairgpu.executors.kubernetes.credential_plugin import Plugin, PluginTransport
from fairgpu.executors.kubernetes.settings import Json
from fairgpu.executors.kubernetes.workloads.storage import SELECTED_NODE

CONNECTIONS = 16
TIMEOUT = 15.0
TRIES = 4  # A call is made so many times while the API server is too busy for it.
LONGEST_RETRY_AFTER = 300
PAGE = 500

T = TypeVar("T")


class ApiError(Exception):
    def __init__(self, code: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.code = code  # It is 0 if there was no answer, and the request may or may not have taken effect.
        self.retry_after = retry_after  # The API server asked to be left alone for so many seconds.


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    options: dict[str, Any]  # These are httpx's options for TLS and credentials.
    plugin: Plugin | None = None

    def client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**self.options, transport=PluginTransport(self.plugin) if self.plugin else None)

    async def socket(self, pod_url: str, resource: str, ping_interval: float | None = 20) -> ClientConnection:
        """A WebSocket to a pod's `attach`, `exec` or `portforward`."""
        return await _patiently(lambda: self._socket(pod_url, resource, ping_interval))

    async def _socket(self, pod_url: str, resource: str, ping_interval: float | None) -> ClientConnection:
        versions = (5, 4) if resource.startswith("exec") else (4,)
        try:
            with _translated():
                # Credentials are renewed only when they are refused, so let an ordinary request do that first.
                async with self.client() as client:
                    response = await client.get(pod_url, timeout=TIMEOUT)
                if response.status_code == 429:
                    _check(response)
                sent = response.request.headers
                tls = (await self.plugin.credential()).tls if self.plugin else self.options["verify"]
                return await connect(
                    f"ws{pod_url.removeprefix('http')}/{resource}",
                    ssl=tls if pod_url.startswith("https") else None,
                    additional_headers={"Authorization": sent["Authorization"]} if "Authorization" in sent else {},
                    subprotocols=[Subprotocol(f"v{version}.channel.k8s.io") for version in versions],
                    proxy=None,
                    compression=None,
                    open_timeout=TIMEOUT,
                    ping_interval=ping_interval,
                    close_timeout=1,
                )
        except InvalidStatus as error:
            code = error.response.status_code
            raise ApiError(code, f"HTTP {code}", _retry_after(code, error.response.headers)) from None
        except WebSocketException as error:
            raise ApiError(0, str(error) or type(error).__name__) from None


class Api:
    def __init__(self, endpoint: Endpoint, namespace: str) -> None:
        self._endpoint = endpoint
        self._core = f"{endpoint.url}/api/v1"
        self._pods = f"{self._core}/namespaces/{namespace}/pods"
        # A client for each connection: httpx's own pool costs time in proportion to its size on every request.
        self._clients = [endpoint.client() for _ in range(CONNECTIONS)]
        self._idle = list(self._clients)
        self._turns = asyncio.Semaphore(CONNECTIONS)

    async def close(self) -> None:
        for client in self._clients:
            await client.aclose()

    async def create(self, pod: Json, **params: str) -> Json:
        return await self._request("POST", self._pods, pod, params or None)

    async def create_policy(self, namespace: str, policy: Json) -> None:
        url = self._url(f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies")
        await self._request("POST", url, policy)

    async def get(self, name: str) -> Json | None:
        try:
            return await self._request("GET", f"{self._pods}/{name}")
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def bind(self, name: str, uid: str, node: str) -> None:
        binding = {"metadata": {"name": name, "uid": uid}, "target": {"kind": "Node", "name": node}}
        await self._request("POST", f"{self._pods}/{name}/binding", binding)

    async def patch(self, name: str, changes: Json) -> Json:
        """A `uid` or a `resourceVersion` in its metadata is a precondition."""
        return await self._request("PATCH", f"{self._pods}/{name}", changes)

    async def delete(self, name: str, uid: str, *, hurry: bool = False) -> Json:
        """Delete a pod with its own grace or the least, never by force, which would hide a process that holds GPUs."""
        options = {"preconditions": {"uid": uid}, **({"gracePeriodSeconds": 1} if hurry else {})}
        return await self._request("DELETE", f"{self._pods}/{name}", options)

    async def select_node(self, namespace: str, claim: str, node: str) -> None:
        """Have a volume made for a claim that waits for its first consumer."""
        changes = {"metadata": {"annotations": {SELECTED_NODE: node}}}
        await self._request("PATCH", f"{self._core}/namespaces/{namespace}/persistentvolumeclaims/{claim}", changes)

    async def call(self, method: str, resource: str, body: Json | None = None, **params: str) -> Json:
        """A request for any object, named as for `pages`."""
        return await self._request(method, self._url(resource), body, params or None)

    async def may(self, verb: str, resource: str, namespace: str) -> bool:
        resource, _, part = resource.partition("/")
        resource, _, group = resource.partition(".")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": part, "namespace": namespace}
        url = f"{self._endpoint.url}/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool((await self._request("POST", url, {"spec": {"resourceAttributes": asked}}))["status"]["allowed"])

    async def pages(self, resource: str) -> AsyncIterator[tuple[list[Json], str]]:
        """Every object of a kind, such as `pods` or `/apis/batch/v1/jobs`, with the version to watch from."""
        params = {"limit": str(PAGE)}
        while True:
            page = await self._request("GET", self._url(resource), params=params)
            yield page["items"] or [], page["metadata"]["resourceVersion"]
            if not page["metadata"].get("continue"):
                return
            params["continue"] = page["metadata"]["continue"]

    async def watch(self, resource: str, version: str, seconds: int) -> AsyncGenerator[tuple[str, Json]]:
        """The changes and bookmarks after `version`, for so many seconds. An error of code 410 says it is too old."""
        params = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        async with (
            self._endpoint.client() as client,
            _stream(client, self._url(resource), params | {"resourceVersion": version}, seconds + TIMEOUT) as chunks,
        ):
            rest = b""
            async for chunk in chunks:
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    subject = event["object"]
                    if event["type"] == "ERROR":
                        wait = (subject.get("details") or {}).get("retryAfterSeconds", 0)
                        raise ApiError(subject["code"], subject["message"], min(wait, LONGEST_RETRY_AFTER))
                    yield event["type"], subject

    async def log(self, name: str, container: str, since: str | None, follow: bool) -> AsyncGenerator[bytes]:
        """Output in which each line starts with its time."""
        params = {"container": container, "timestamps": "true", "follow": str(follow).lower()}
        if since:
            params["sinceTime"] = since
        try:
            async with (
                self._endpoint.client() as client,
                _stream(client, f"{self._pods}/{name}/log", params, None if follow else TIMEOUT) as chunks,
            ):
                async for chunk in chunks:
                    yield chunk
        except ApiError as error:
            await _stay_away(error)
            raise

    async def socket(self, name: str, resource: str) -> ClientConnection:
        # No pings: their answers would queue behind what a slow pod has yet to read.
        return await self._endpoint.socket(f"{self._pods}/{name}", resource, ping_interval=None)

    def _url(self, resource: str) -> str:
        return self._endpoint.url + resource if resource.startswith("/") else f"{self._core}/{resource}"

    async def _request(
        self, method: str, url: str, body: Json | None = None, params: dict[str, str] | None = None
    ) -> Json:
        return await _patiently(lambda: self._request_once(method, url, body, params))

    async def _request_once(self, method: str, url: str, body: Json | None, params: dict[str, str] | None) -> Json:
        patch = "strategic-merge-patch" if url.startswith(self._core) else "merge-patch"  # Custom kinds have only this.
        kind = f"application/{patch}+json" if method == "PATCH" else "application/json"
        async with self._turns:
            client = self._idle.pop()
            try:
                with _translated():
                    content = None if body is None else json.dumps(body)
                    response = await client.request(
                        method, url, content=content, params=params, headers={"Content-Type": kind}, timeout=TIMEOUT
                    )
                    _check(response)
                    answer: Json = response.json()
                    return answer
            finally:
                self._idle.append(client)


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Run them at once, and let each finish before any failure is raised."""
    results = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def _patiently(call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call that got a 429, and so took no effect. Even a failure waits, since its caller may retry at once."""
    tries = 0
    while True:
        try:
            return await call()
        except ApiError as error:
            await _stay_away(error)
            if error.code != 429 or (tries := tries + 1) == TRIES:
                raise


async def _stay_away(error: ApiError) -> None:
    if error.retry_after:
        await asyncio.sleep(error.retry_after * random.uniform(1, 1.25))


def _retry_after(code: int, headers: Mapping[str, str]) -> float:
    asked = headers.get("Retry-After", "")
    return min(float(asked), LONGEST_RETRY_AFTER) if asked.isdecimal() else float(code == 429)


@asynccontextmanager
async def _stream(
    client: httpx.AsyncClient, url: str, params: dict[str, str], silence: float | None
) -> AsyncIterator[AsyncIterator[bytes]]:
    with _translated():
        async with client.stream("GET", url, params=params, timeout=httpx.Timeout(TIMEOUT, read=silence)) as response:
            if not response.is_success:
                await response.aread()
                _check(response)
            yield response.aiter_bytes()


def _check(response: httpx.Response) -> None:
    if not response.is_success:
        try:
            message = response.json()["message"]
        except (ValueError, KeyError, TypeError):
            message = f"HTTP {response.status_code} {response.reason_phrase}"
        raise ApiError(response.status_code, message, _retry_after(response.status_code, response.headers))


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, OSError, ConfigError, json.JSONDecodeError) as error:
        raise ApiError(0, str(error) or type(error).__name__) from error
