"""Writes a request in Slurm's words, so that translation.py reads the same request back."""

from collections.abc import Iterator, Mapping
from math import ceil

from fairgpu.errors import BadInput, did_you_mean
from fairgpu.executors.slurm import options
from fairgpu.executors.slurm.fields import MEGABYTE
from fairgpu.executors.slurm.nodes import SHARED, Pools
from fairgpu.executors.slurm.records import home_of
from fairgpu.slurm.accounts import account_of
from fairgpu.slurm.notation import compress_hosts
from fairgpu.spec import UNSET, JobSpec, Request
from fairgpu.units import HOUR, MINUTE, WHOLE, parse_saves


def for_submission(spec: JobSpec, pools: Pools) -> list[str]:
    """The options of sbatch for the job's request. Its payload, array and dependencies are not among them."""
    request, each = spec.request, spec.request.each
    found = {
        "account": account_of(request.budget),
        "nodes": request.nodes,
        "ntasks-per-node": 1,
        "gres": each.gpus and f"gpu:{each.gpus}",
        "cpus-per-task": ceil(each.millicpus / 1000),
        "mem": each.memory and f"{ceil(each.memory / MEGABYTE)}M",
        "time": ceil((request.timeout or 0) / MINUTE),
        "nice": max(-request.priority, 0),  # Slurm lets only administrators go below 0.
        "nodelist": compress_hosts(sorted(request.including)),
        "comment": options.write(dict(_own_options(spec))),
        **_place(request, pools),
    }
    requeue = "--requeue" if request.requeue else "--no-requeue"
    return [*(f"--{name}={value}" for name, value in found.items() if value), requeue]


def for_update(comment: str, changes: Mapping[str, int | str | None]) -> dict[str, str]:
    """The fields of `scontrol update` that change these fields of a request. `comment` is the owner's own text."""
    fields, values = {}, dict(options.parse(comment).values)
    for name, value in changes.items():
        if name == "priority":
            fields["Nice"] = str(-int(value or 0))
        elif name == "budget":
            fields["Account"] = account_of(str(value))
        elif name == "saves":
            values["saves"] = parse_saves(value) if isinstance(value, str) else value
        elif name == "min_runtime":
            values = {key: kept for key, kept in values.items() if key not in options.CONTRACTS}
            values |= {"min-runtime": int(value)} if value else {"spare": None}
        else:
            raise BadInput(f"the {name} of a job in Slurm cannot be changed here: use `scontrol update`")
    if changes.keys() & {"saves", "min_runtime"}:
        fields["Comment"] = options.write(values, comment)
    return fields


def _own_options(spec: JobSpec) -> Iterator[tuple[str, int | None]]:
    request = spec.request
    if spec.debug or not request.min_runtime:
        yield "debug" if spec.debug else "spare", None
    else:  # The default is spelled out, or the partition's time limit would take its place.
        yield "min-runtime", HOUR if request.min_runtime == UNSET else request.min_runtime
    if request.saves is not None:
        yield "saves", request.saves
    if request.grace != UNSET:
        yield "grace", request.grace


def _place(request: Request, pools: Pools) -> dict[str, str]:
    """Choose the partitions that have the request's pools, and exclude their other nodes."""
    by_pool = pools.by_pool(pools.hardware)
    named = request.pools or [name.strip() for name in request.pool.split(",") if name.strip()]
    if unknown := [name for name in named if name not in by_pool]:
        raise BadInput(f"there is no pool {unknown[0]!r}. {did_you_mean(unknown[0], list(by_pool))}")
    nodes = {node for name in named or by_pool for node in by_pool[name]}
    nodes &= nodes if request.within is None else request.within
    homes = [each for name, each in pools.partitions.items() if name == home_of(name) and each.nodes & nodes]
    homes = [each for each in homes if each.name in pools.governed] or homes
    usual = [each for each in homes if each.settings.get("Default") == "YES" and (not named or nodes <= each.nodes)]
    offered = {node for each in usual or homes for node in each.nodes}
    found = {
        "partition": ",".join(each.name for each in usual or homes),
        "exclude": compress_hosts(sorted(offered - nodes)),
    }
    if fraction := request.each.fraction:
        kinds = (pools.hardware[name] for name in sorted(nodes & offered))
        shares = ((name, node.has(name) / node.has("gpu")) for node in kinds for name in SHARED if node.has(name))
        if not (share := next(shares, None)):
            raise BadInput("this Slurm has no shards or MPS, so it cannot share a GPU: ask for a whole one")
        found["gres"] = f"{share[0]}:{ceil(fraction * share[1] / WHOLE)}"
    return found
