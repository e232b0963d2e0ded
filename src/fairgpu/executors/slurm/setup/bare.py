"""The files that make a cluster of bare servers, from Debian 13's packages of Slurm 24.11, with no database."""

import os
import pwd
import re
import secrets
import time
from importlib import resources
from pathlib import Path

from fairgpu.errors import BadInput, FairgpuError

KEY = "etc/slurm/slurm.key"
SLURMD = "etc/systemd/system/slurmd.service.d/fairgpu.conf"
_STATE = "var/spool/slurmctld"
_TEMPLATES = {
    "etc/slurm/slurm.conf": "slurm.conf",
    "etc/slurm/gres.conf": "gres.conf",
    "etc/slurm/cgroup.conf": "cgroup.conf",
    SLURMD: "slurmd.conf",
    "etc/systemd/system/fairgpu.service": "fairgpu-slurm.service",
    "etc/fairgpu.yaml": "fairgpu.yaml",
}
_DEBIAN_UID = 64030  # Debian gives the account slurm this uid and gid on every machine.


def texts(head: str, cluster: str, partition: str) -> dict[str, str]:
    """Map each file's path below the root to its text."""
    values = {"head": head, "cluster": cluster, "partition": partition}
    folder = resources.files(__package__) / "files"
    return {
        path: re.sub(r"\$\{(\w+)\}", lambda found: values[found[1]], (folder / name).read_text())
        for path, name in _TEMPLATES.items()
    }


def write(root: Path, files: dict[str, str], overwrite: bool) -> dict[str, str]:
    """Write them all, or none if that would replace something. Return what became of each. A key is never replaced."""
    paths = {root / path: text.encode() for path, text in files.items()}
    umask = os.umask(0o022)  # Every user's commands read Slurm's files.
    try:
        different = [path for path, data in paths.items() if path.exists() and path.read_bytes() != data]
        if different and not overwrite:
            raise BadInput(
                f"nothing was written, because these exist and differ: {', '.join(map(str, different))}.\n"
                "A cluster that has Slurm needs only `fairgpu slurm govern`. Otherwise write elsewhere with --root "
                "and compare, or add --overwrite, which keeps a copy of each."
            )
        outcomes = {}
        for path, data in paths.items():
            outcomes[str(path)] = "unchanged" if path.exists() else "written"
            if path in different:
                copy = path.rename(f"{path}.before-fairgpu-{time.strftime('%Y%m%d-%H%M%S')}")
                outcomes[str(path)] = f"replaced, and kept as {copy.name}"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        outcomes[str(root / KEY)] = "unchanged" if (root / KEY).exists() else "written"
        if not (root / KEY).exists():
            with os.fdopen(os.open(root / KEY, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as key:
                key.write(secrets.token_bytes(1024))
        (root / _STATE).mkdir(parents=True, exist_ok=True)
        if not os.geteuid():
            for path in (root / KEY, root / _STATE):
                os.chown(path, *_slurm_account())
    except OSError as error:
        raise FairgpuError(
            f"cannot write {error.filename}: {error.strerror}. Run this as root, or give --root"
        ) from None
    finally:
        os.umask(umask)
    return outcomes


def _slurm_account() -> tuple[int, int]:
    try:
        account = pwd.getpwnam("slurm")
    except KeyError:
        return _DEBIAN_UID, _DEBIAN_UID
    return account.pw_uid, account.pw_gid
