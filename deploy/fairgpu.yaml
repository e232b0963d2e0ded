# The servers' configuration: see docs/configuration.md.
# With no `budgets`, there is one open budget called `default`.
# sign_in: {url: https://gpus.example.org}    # where browsers find the dashboard: see docs/operating.md
kubernetes:
  namespace: fairgpu-jobs
  pod_template: pod.yaml
  log_dir: /var/log/fairgpu
  # image: registry.example.com/train:1    # for jobs without --image
  # secrets: [wandb]                       # in fairgpu-jobs, for --secret
