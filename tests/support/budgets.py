"""The in-process controller, with a tree that has managers."""

from fairgpu import reports
from fairgpu.budgets import changes as budgets
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.proposals import Apply
from fairgpu.budgets.tables import BudgetLog
from fairgpu.config import parse_config
from fairgpu.state.callers import Caller
from tests.server.conftest import Rig

CONFIG = """
budgets:
  language:
    share: 1
    managers: [ada]
    budgets:
      pretraining: {share: 3, members: [bo], purpose: Base model}
      evaluation: {share: 1}
  vision:
    share: 1
    managers: [vi]
    budgets: {video: {share: 1, members: [cy]}}
"""
TREE = parse_config(CONFIG, "test").budgets
PRETRAINING, EVALUATION, VIDEO = "language/pretraining", "language/evaluation", "vision/video"


def user(name):
    return Caller(name, admin=name == "root")


class Office(Rig):
    def __init__(self, path):
        super().__init__(path)
        self.began = self.clock.time
        self.do(lambda lab: budgets.change(lab.budgets, self.admin, Apply(TREE), "the plan"))

    def change(self, proposal, by="root", reason="test", **terms):
        return self.do(lambda lab: budgets.change(lab.budgets, user(by), proposal, reason, **terms))

    def budgets(self, archived=False):
        return {budget["path"]: budget for budget in self.read(lambda lab: budget_views.views(lab.budgets, archived))}

    def share(self, path):
        return self.budgets()[path]["share"]

    def history(self, path=None):
        return BudgetLog(self.store).history(path, 100)

    def report(self, until=None, budget=None):
        return reports.report(self.store, self.policy, self.began, until or self.clock.time, None, budget, None)
