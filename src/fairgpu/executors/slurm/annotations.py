"""What fairgpu writes on a Slurm job, and how to read the job as its owner submitted it.

The reason for waiting follows the owner's own text in Comment. A job that is moved to a twin also has its partitions
and its nodes overwritten, so the owner's are kept in AdminComment, which outlives us and which they cannot write.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from fairgpu.executors.slurm.records import SlurmJob, home_of
from fairgpu.slurm.notation import compress_hosts, expand_hosts
from fairgpu.text import printable

LONGEST_COMMENT = 1024  # Newer versions of Slurm refuse a longer one, in bytes.
_REASON = re.compile(r"(?:^| )\[fairgpu: [^\[\]]*\]")
# It has no spaces, so that many such updates can be piped through one scontrol.
_MOVE = re.compile(r" ?fairgpu:partition=([^;\s]*);nodelist=([^;\s]*);exclude=([^;\s]*);placed=([^;\s]*);")

Changes = dict[str, str]  # These are the settings of `scontrol update JobId=...`.


class _Move(NamedTuple):
    partitions: tuple[str, ...]
    required: tuple[str, ...]
    excluded: tuple[str, ...]
    placed: tuple[str, ...]


def own_comment(comment: str) -> str:
    """Return the owner's part of a comment."""
    return _REASON.sub("", comment) if "[fairgpu: " in comment else comment


def with_reason(comment: str, reason: str) -> str:
    """Return the comment with this reason in place of any earlier one, cut short if the owner's text leaves no room."""
    own = own_comment(comment)
    room = LONGEST_COMMENT - len(f"{own} [fairgpu: ]".encode())
    reason = printable(reason).replace("[", "(").replace("]", ")").encode()[: max(room, 0)].decode(errors="ignore")
    return f"{own}{' ' if own else ''}[fairgpu: {reason}]" if reason else own


def is_legible(comment: str) -> bool:
    """A comment that was not valid UTF-8 cannot be written back as it was."""
    return "\N{REPLACEMENT CHARACTER}" not in comment


def was_moved(job: SlurmJob) -> bool:
    return _move_of(job) is not None


def as_submitted(job: SlurmJob) -> SlurmJob:
    """Return the job without anything that we wrote. What its owner has changed since we moved it is kept."""
    comment, partitions = own_comment(job.comment), tuple(dict.fromkeys(map(home_of, job.partitions)))
    if (move := _move_of(job)) is None:
        unchanged = comment == job.comment and partitions == job.partitions
        return job if unchanged else replace(job, comment=comment, partitions=partitions)
    placed = set(move.placed)
    return replace(
        job,
        comment=comment,
        admin_comment=_MOVE.sub("", job.admin_comment),
        partitions=partitions if set(partitions) == set(job.partitions) else move.partitions,
        required_nodes=move.required if set(job.required_nodes) == placed else job.required_nodes,
        excluded_nodes=move.excluded if placed.isdisjoint(job.excluded_nodes) else job.excluded_nodes,
    )


def to_twin(job: SlurmJob, twin: str, nodes: Collection[str], avoided: Collection[str]) -> Changes:
    """Return the changes that let a waiting job start on `nodes`, and on none of those that are `avoided`."""
    own = as_submitted(job)
    note = (
        f"fairgpu:partition={','.join(own.partitions)};nodelist={_hosts(own.required_nodes)};"
        f"exclude={_hosts(own.excluded_nodes)};placed={_hosts(nodes)};"
    )
    moved = replace(
        own,
        partitions=(twin,),
        # scontrol refuses to require nodes of one part of a heterogeneous job.
        required_nodes=tuple(nodes) if nodes and "+" not in job.id else own.required_nodes,
        excluded_nodes=tuple({*own.excluded_nodes, *avoided}),
        admin_comment=f"{own.admin_comment} {note}" if own.admin_comment else note,
    )
    return _changes(job, moved)


def to_home(job: SlurmJob) -> Changes:
    """Return the changes that undo all of ours. A job that is not pending can have only its comment back."""
    own = as_submitted(job)
    return _changes(job, own if job.state == "PENDING" else replace(job, comment=own.comment))


def _changes(job: SlurmJob, wanted: SlurmJob) -> Changes:
    before, after = _settings(job), _settings(wanted)
    if not is_legible(job.comment):
        del after["Comment"]
    return {name: value for name, value in after.items() if value != before[name]}


def _settings(job: SlurmJob) -> Changes:
    return {
        "Partition": ",".join(job.partitions),
        "ReqNodeList": _hosts(job.required_nodes),
        "ExcNodeList": _hosts(job.excluded_nodes),
        "AdminComment": job.admin_comment,
        "Comment": job.comment,
    }


def _move_of(job: SlurmJob) -> _Move | None:
    if not job.admin_comment or not (found := _MOVE.search(job.admin_comment)):
        return None
    required, excluded, placed = (tuple(expand_hosts(text)) if text else () for text in found.groups()[1:])
    return _Move(tuple(found[1].split(",")), required, excluded, placed)


def _hosts(names: Collection[str]) -> str:
    return compress_hosts(sorted(names), sort=True) if names else ""
