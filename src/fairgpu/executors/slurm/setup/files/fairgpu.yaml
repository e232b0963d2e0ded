# Everyone shares one budget equally. To divide it between teams, list them as below, and then run
# `fairgpu budget apply /etc/fairgpu.yaml`. A job's --account names its budget.
budgets:
  default: {share: 1}
  # vision: {share: 60, members: [ada, bo]}
  # language: {share: 40, members: [cy]}
