"""Whether a path is on a network file system, where SQLite's locks and shared memory do not work."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

_NETWORK = re.compile(
    r"(fuse\.)?(nfs|cifs|smb|9p|afs|lustre|gpfs|ceph|beegfs|gluster|wekafs|panfs|pvfs|ocfs|gfs2|daos|mfs|juicefs|quobyte"
    r"|sshfs|davfs|rclone|s3|gcs|blobfuse|goofys|mountpoint-s3|vboxsf|vmhgfs)"
)


def network_kind(path: Path, mounts: Path = Path("/proc/self/mounts")) -> str | None:
    """Return the type of the path's file system if it is a network one, and otherwise None. The path need not exist."""
    place, found = Path(os.path.realpath(path)), None
    with suppress(OSError):
        for line in mounts.read_bytes().splitlines():  # A later mount hides what was mounted at or below its place.
            source, point, kind = (os.fsdecode(_unescaped(word)) for word in line.split(b" ")[:3])
            if place.is_relative_to(point) and (point != "/" or found is None or found[0] == "/"):
                found = point, source, kind
    if found is None:
        return None
    _, source, kind = found
    return kind if _NETWORK.match(kind) or (kind.startswith("fuse") and re.match("[^/]+:", source)) else None


def remedy(home: Path) -> str:
    local, link = "/LOCAL/DISK/fairgpu", shlex.quote(str(home))
    make = (
        f"mv {link} {local}" if home.exists() else f"mkdir -m 700 {local} && mkdir -p {shlex.quote(str(home.parent))}"
    )
    return (
        "Set FAIRGPU_HOME to a folder on a local disk, for the server and its clients. Or leave a link, which both "
        f"follow by themselves: `{make} && ln -s {local} {link}`"
    )


def _unescaped(word: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), word)
