"""Launches for the tests of executors, from one flat list of options."""

from dataclasses import fields, replace

from fairgpu.executors.base import AttemptId, Launch
from fairgpu.spec import JobSpec, Resources


def changed(launch, **options):
    """Each option replaces the field of its name in the launch, or else in its request or its payload."""
    own = {each.name: options.pop(each.name) for each in fields(Launch) if each.name in options}
    spec = JobSpec(launch.request, launch.payload).updated(**options)
    return replace(launch, request=spec.request, payload=spec.payload, **own)


def make_launch(*, fraction=1, cpus=0, memory=0, timeout=None, **options):
    each = Resources.of(round(fraction * 100), round(cpus * 1000), memory)
    spec = JobSpec.of(("train",), user="ada", each=each, timeout=timeout and round(timeout * 1000))
    return changed(Launch(AttemptId(7, 1), spec.request, spec.payload, {"a": (0,)}, grace=30), **options)
