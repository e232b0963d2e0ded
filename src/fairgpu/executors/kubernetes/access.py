"""Find the cluster, and say at the start what would otherwise fail every job."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import httpx2 as httpx
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import user_auth, verify_cluster
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from fairgpu.errors import BadInput, FairgpuError, Unavailable
from fairgpu.executors.base import AttemptId, Launch
from fairgpu.executors.kubernetes.admission import Share, create_pod
from fairgpu.executors.kubernetes.api import Api, ApiError, Endpoint
from fairgpu.executors.kubernetes.credential_plugin import Plugin
from fairgpu.executors.kubernetes.gpu_labels import model
from fairgpu.executors.kubernetes.manifest import pod_manifest
from fairgpu.executors.kubernetes.settings import DEFAULT_POOL, Settings
from fairgpu.executors.kubernetes.workloads.rights import check_rights
from fairgpu.files import read_text
from fairgpu.spec import JobSpec

log = logging.getLogger(__name__)

MAX_KUBECONFIG = 1 << 20
_EVERYWHERE = [("list", "nodes"), ("watch", "nodes"), ("list", "pods"), ("watch", "pods")]
_IN_THE_NAMESPACE = [(verb, "pods") for verb in ("create", "get", "patch", "delete")]
_IN_THE_NAMESPACE += [("create", "pods/binding"), ("get", "pods/log")]


def find_cluster(kubeconfig: Path | None) -> Endpoint:
    try:
        document = YAML(typ="safe", pure=True).load(read_text(kubeconfig, MAX_KUBECONFIG)) if kubeconfig else {}
        chosen = (KubeConfig.from_dict(document, kubeconfig) if kubeconfig else KubeConfig.from_service_account()).get()
        if not chosen or not chosen.user:
            raise ConfigError("its context names no user")
        url = chosen.cluster.server
        if httpx.URL(url).scheme not in ("http", "https"):
            raise ConfigError(f"its server {url!r} does not start with https://")
        make_tls = partial(verify_cluster, chosen.cluster, chosen.user, chosen.abs_file, trust_env=False)
        options = {"verify": make_tls(), "trust_env": False}
        if not (kubeconfig and chosen.user.exec) or chosen.user.token or chosen.user.token_file:
            return Endpoint(url.rstrip("/"), options | {"auth": user_auth(chosen.user)})
        # lightkube runs only old plugins that print a token, and drops the keys that newer ones need.
        users, clusters = ({each["name"]: each[part] for each in document[f"{part}s"]} for part in ("user", "cluster"))
        section, cluster = users[chosen.context.user]["exec"], clusters[chosen.context.cluster]
        return Endpoint(url.rstrip("/"), options, Plugin(section, cluster, kubeconfig.absolute().parent, make_tls))
    except FileNotFoundError:  # The ssl module does not say which file.
        problem = "a certificate or key file that it names is missing"
    except (ConfigError, OSError, ValueError, httpx.InvalidURL) as error:
        problem = str(error)
    except KeyError as error:
        problem = f"{error} is missing"
    except (YAMLError, TypeError, AttributeError, RecursionError):  # The parser's message could quote a token.
        problem = "it is not a kubeconfig"
    if kubeconfig is None:
        raise BadInput(f"this is not a pod with a service account ({problem}): pass --kubeconfig FILE")
    raise BadInput(f"cannot use {kubeconfig}: {problem}. Check it with: kubectl --kubeconfig {kubeconfig} get nodes")


def check_access(endpoint: Endpoint, installation: str, settings: Settings) -> None:
    async def check() -> None:
        api = Api(endpoint, settings.namespace)
        try:
            await _check_verbs(api, settings.namespace)
            if settings.govern:
                await check_rights(api, settings.govern)
            await _try_a_pod(api, installation, settings)
        finally:
            await api.close()

    try:
        asyncio.run(check())
    except ApiError as error:
        if error.code in (401, 403):
            raise FairgpuError(f"Kubernetes at {endpoint.url} refused the credentials ({error}): renew them") from None
        if isinstance(error.__cause__, ConfigError | FileNotFoundError):
            raise BadInput(
                f"the kubeconfig's credentials cannot be had ({error}): give it a service account's token instead"
            ) from None
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise BadInput(
                f"the certificate of Kubernetes at {endpoint.url} is not trusted ({error}): "
                "check the kubeconfig's server and certificate-authority"
            ) from None
        raise Unavailable(
            f"cannot reach Kubernetes at {endpoint.url} ({error}): check the address, and that the cluster is up"
        ) from None


def default_model(endpoint: Endpoint, pools: Mapping[str, str]) -> str | None:
    """The one model of the nodes in the default pool, given each stored node's pool.

    Usage and shares go by a pool's name, so it keeps its name unless it must be split.
    """

    async def models() -> set[str | None]:
        api, found = Api(endpoint, ""), set()
        try:
            async for nodes, _ in api.pages("nodes"):
                ours = (node["metadata"] for node in nodes if pools.get(node["metadata"]["name"]) == DEFAULT_POOL)
                found |= {model(metadata.get("labels", {})) for metadata in ours}
        finally:
            await api.close()
        return found

    try:
        found = asyncio.run(models()) if DEFAULT_POOL in pools.values() else set()
    except ApiError as error:
        raise Unavailable(f"cannot list the nodes at {endpoint.url} ({error}): try again") from None
    return found.pop() if len(found) == 1 and found.isdisjoint(pools.values()) else None


async def _check_verbs(api: Api, namespace: str) -> None:
    needs = [(*need, "") for need in _EVERYWHERE] + [(*need, namespace) for need in _IN_THE_NAMESPACE]
    missing = [
        f"{verb} {resource} in {f'namespace {where}' if where else 'the cluster'}"
        for verb, resource, where in needs
        if not await api.may(verb, resource, where)
    ]
    if missing:
        raise FairgpuError(
            f"these Kubernetes credentials may not {', '.join(missing)}: "
            f"apply deploy/rbac.yaml, with its RoleBinding in namespace {namespace}"
        )


async def _try_a_pod(api: Api, installation: str, settings: Settings) -> None:
    """A dry run finds a missing namespace and mistakes in the pod template."""
    trial = JobSpec.of(("true",), user="trial")
    launch = Launch(AttemptId(0, 0), trial.request, trial.payload, {"trial": ()}, grace=1)
    try:
        pod = pod_manifest(launch, 0, installation, settings)
        pod["spec"]["containers"][0]["image"] = settings.image or "trial"
        await create_pod(api, pod, Share(), dryRun="All", fieldValidation="Strict")
    except ApiError as error:
        if error.code in (400, 404, 422):
            raise BadInput(f"Kubernetes would refuse every job ({error}): check namespace and pod_template") from None
        # A full quota or a busy webhook must not keep a standby from taking over.
        log.warning("Kubernetes refused a trial pod, and may refuse jobs: %s", error)
