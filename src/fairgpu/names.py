"""How another scheduler's names become ours, in `fairgpu import` and in `#SBATCH` lines alike."""

import re

OWN_JOBS = "users"  # the leaf for the jobs of an account that has sub-accounts


def valid_name(text: str) -> str:
    """The nearest name that a budget or a pool may have."""
    name = re.sub(r"[^\w.-]+", "_", text)
    return (name if re.match(r"\w", name) else f"_{name}")[:63]
