# The servers' configuration: see docs/configuration.md.
# With no `budgets`, there is one open budget called `default`.
# sign_in: {url: https://gpus.example.org}    # where browsers find the dashboard: see docs/operating.md
kubernetes:
  namespace: fairgpu-jobs
  pod_template: pod.yaml
  log_dir: /var/log/fairgpu
  # image: registry.example.com/train:1    # for jobs without --image
  # budgets:                               # secrets and claims in fairgpu-jobs, for a budget's members alone
  #   vision:
  #     secrets: [vision-wandb]
  #     volumes: [{claim: imagenet, path: /data/imagenet, read_only: true}]
  # users:                                 # whoever is not listed runs as the user in pod.yaml
  #   ada: {uid: 2001, groups: [3000]}
