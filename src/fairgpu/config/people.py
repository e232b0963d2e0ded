"""The keys of the `kubernetes` section that keep people apart: `budgets` and `users`."""

from pathlib import PurePosixPath

from fairgpu.core.budgets import Budget
from fairgpu.executors.belongings import Owned, Volume
from fairgpu.executors.kubernetes.settings import CHECKPOINTS, NOBODY, Account, Settings
from fairgpu.yaml_values import Reader, Value

OBJECT = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"  # This is the form of a name in Kubernetes.
_LARGEST_ID = 2**31 - 1


def read_secrets(value: Value) -> tuple[str, ...]:
    return tuple(item.matching(OBJECT, "a list of names of secrets") for item in value.items())


def read_owners(section: Value) -> dict[str, Owned]:
    owners = {}
    for path, value in section.entries().items():
        with value.blamed():
            Budget(path, 0)  # This refuses a path that no budget could have.
        owners[path] = Owned(**value.fields({"secrets": read_secrets, "volumes": _volumes}))
    return owners


def _volumes(value: Value) -> tuple[Volume, ...]:
    volumes: dict[str, Volume] = {}
    for item in value.items():
        volume = Volume(**item.fields(_VOLUME, required=["claim", "path"]))
        if volumes.setdefault(volume.path, volume) is not volume:
            raise item.error(f"another volume of this budget is at {volume.path}: choose another path")
    return tuple(volumes.values())


def _path(value: Value, pattern: str, what: str) -> str:
    path = PurePosixPath(value.matching(pattern, what))
    if ".." in path.parts:
        raise value.expected(f"{what}, without '..'")
    return str(path)


_VOLUME: dict[str, Reader] = {
    "claim": lambda value: value.matching(OBJECT, "the name of a PersistentVolumeClaim"),
    "path": lambda value: _path(value, r"/(?!fairgpu(/|$)|dev/shm)[^/].*", "an absolute path outside /fairgpu"),
    "sub_path": lambda value: _path(value, r"[^/].*", "a relative path"),
    "read_only": lambda value: value.matching("(?i)true|false", "true or false").lower() == "true",
}


def read_accounts(section: Value) -> dict[str, Account]:
    accounts, users = {}, dict[int, str]()
    for user, value in section.entries().items():
        fields = value.fields({"uid": _id, "gid": _id, "groups": _ids}, required=["uid"])
        accounts[user] = account = Account(**{"gid": fields["uid"]} | fields)
        if (other := users.setdefault(account.uid, user)) != user:
            raise value.error(f"{other} has the uid {account.uid} too, so each could use the other's files: change one")
    return accounts


def _id(value: Value) -> int:
    return value.whole(1, _LARGEST_ID)


def _ids(value: Value) -> tuple[int, ...]:
    return tuple(map(_id, value.items()))


def check_apart(settings: Settings, section: Value) -> None:
    """Refuse a section whose other keys would give everyone what it gives to one user or budget."""
    entries = {key.lower(): value for key, value in section.entries().items()}
    for user, account in settings.users.items():
        if account.uid in (settings.template_security("runAsUser"), NOBODY):
            problem = f"{account.uid} is for the users who are not listed: give {user} another uid"
            raise entries["users"].entries()[user].error(problem)
    mounts = settings.template_container.get("volumeMounts") or []
    claims = {name: claim for claim, name in settings.template_claims.items()}
    whole = {claims.get(mount.get("name")) for mount in mounts if not mount.keys() & {"subPath", "subPathExpr"}}
    for path, owned in settings.budgets.items():
        place = entries["budgets"].entries()[path]
        for secret in set(owned.secrets) & set(settings.secrets):
            raise place.error(f"kubernetes.secrets gives {secret!r} to everyone: remove it there, or here")
        for volume in owned.volumes:
            if volume.claim in whole:
                raise place.error(f"the pod template gives {volume.claim!r} to everyone: remove it there, or here")
            if volume.claim == claims.get(CHECKPOINTS) and volume.sub_path in ("", "."):
                raise place.error(
                    f"{volume.claim!r} holds everyone's checkpoints: add a sub_path, or use another claim"
                )
            if any(mount.get("mountPath") == volume.path for mount in mounts):
                raise place.error(f"the pod template has a volume at {volume.path}: choose another path")
