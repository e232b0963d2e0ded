"""A made-up institute: for each 1,024 GPUs, 15 projects and 150 users. Each job's shape is drawn on its own."""

from random import Random

from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.spec import Request, Resources
from fairgpu.units import HOUR, MINUTE, SECOND

POOL = "h100"
GIB = 1 << 30
NODE = Resources(8, 128_000, 1024 * GIB)
SIZES = {1: 340, 2: 140, 4: 170, 8: 240, 16: 60, 32: 30, 64: 14, 128: 4, 256: 1.5, 512: 0.5}  # how common each is
MIN_RUNTIMES = {0: 25, 15 * MINUTE: 5, 30 * MINUTE: 5, HOUR: 25, 2 * HOUR: 10, 4 * HOUR: 15, 8 * HOUR: 15}
PER_GPU = {(8_000, 96 * GIB): 4, (12_000, 120 * GIB): 1}  # CPUs and memory
NEWCOMERS = ("tenant", "flagship")  # budgets with no past, for the gang's search


class Institute:
    def __init__(self, gpus: int, seed: int) -> None:
        self.gpus, self.dice = gpus, Random(seed)
        self.nodes = [f"{POOL}-{n}" for n in range(gpus // NODE.gpus)]
        teams = round(5 * (gpus / 1024) ** 0.5)
        leaves = [f"team{n % teams}/project{n // teams}" for n in range(max(15 * gpus // 1024, teams))]
        members = {leaf: tuple(f"user{10 * n + m}" for m in range(10)) for n, leaf in enumerate(leaves)}
        top = [Budget(f"team{n}", self.dice.randint(5, 40)) for n in range(teams)]
        top += [Budget(name, sum(team.share for team in top) / 50) for name in NEWCOMERS]
        self.tree = BudgetTree(top + [Budget(leaf, self.dice.randint(5, 40), members=members[leaf]) for leaf in leaves])
        self.users = [(leaf, user) for leaf in leaves for user in members[leaf]]
        claims = self.tree.claims(POOL)
        self._appetites = [claims[leaf] * self.dice.lognormvariate(0, 0.3) for leaf, _ in self.users]

    def requests(self, many: int, by_claim: bool = False) -> list[Request]:
        """Everyone queues about as many jobs, while what has run follows the claims."""
        choices = self.dice.choices
        owners = choices(self.users, self._appetites if by_claim else None, k=many)
        drawn = (choices(list(table), list(table.values()), k=many) for table in (SIZES, MIN_RUNTIMES, PER_GPU))
        requests = []
        for (budget, user), size, min_runtime, (millicpus, memory) in zip(owners, *drawn, strict=True):
            gpus = min(size, NODE.gpus)
            each = Resources(gpus, gpus * millicpus, gpus * memory)
            nodes = min(size // gpus, len(self.nodes) // 2)
            requests.append(Request(budget, user, POOL, nodes, each, min_runtime, grace=30 * SECOND))
        return requests


def gpu_uuids(node: str) -> tuple[str, ...]:
    return tuple(f"GPU-{node:0>34}-{device}" for device in range(NODE.gpus))
