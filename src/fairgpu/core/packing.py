"""Packing fractions onto a node's GPUs. A load is how much of one GPU is taken, in hundredths."""

from collections.abc import Iterable

from fairgpu.units import WHOLE


def pack(loads: Iterable[int], fractions: Iterable[int]) -> list[int]:
    """The loads after each fraction has joined the fullest GPU that it fits on, or else has begun another."""
    packed = list(loads)
    for fraction in fractions:
        if fullest := max((load for load in packed if load + fraction <= WHOLE), default=0):
            packed[packed.index(fullest)] += fraction
        else:
            packed.append(fraction)
    return packed
