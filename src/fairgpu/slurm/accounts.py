"""Which budget a Slurm account stands for."""

from collections.abc import Mapping

from fairgpu import wire
from fairgpu.errors import BadInput, NotFound, did_you_mean
from fairgpu.text import OWN_JOBS, valid_name

ROOT = "root"  # Slurm has this account above all others.


def as_path(account: str) -> str:
    """Spell an account as `fairgpu import` would spell its budget."""
    return "/".join(valid_name(part) for part in account.lower().strip("/").split("/"))


def find_budget(account: str, is_leaf: Mapping[str, bool]) -> str | None:
    """Match an account to a budget's path or its last part. None means no match, where there is only one budget."""
    wanted = as_path(account)
    found = [path for path in is_leaf if path.lower() == wanted]
    found = found or [path for path in is_leaf if path.lower().endswith(f"/{wanted}")]
    if len(found) > 1:
        raise BadInput(f"{account[:60]!r} could be {', '.join(found[:12])}: give the whole path")
    if found:
        return own if (own := f"{found[0]}/{OWN_JOBS}") in is_leaf else found[0]
    leaves = [path for path, leaf in is_leaf.items() if leaf]
    if len(leaves) > 1:
        raise NotFound(f"there is no budget {account[:60]!r}. {did_you_mean(account, leaves)}")
    return None


def is_unused_root(budget: wire.Budget) -> bool:
    """Every Slurm has the account root, which is not worth a row while it has neither a share nor any work."""
    used = (use[key] for use in budget["pools"] for key in ("claim", "spare_gpus", "queued_gpus", "used_gpu_hours"))
    return budget["path"] == ROOT and budget["leaf"] and not budget["share"] and not any(used)


def account_of(budget: str) -> str:
    """The reverse of `find_budget`."""
    return budget.removesuffix(f"/{OWN_JOBS}").rpartition("/")[2]
