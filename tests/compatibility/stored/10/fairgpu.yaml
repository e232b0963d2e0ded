budgets:
  language:
    share: {default: 50, h100: 70}
    managers: [ada]
    budgets:
      pretraining: {share: 70, members: [ada, bo], purpose: Next base model}
      evaluation: {share: 30, max_gpu_hours: 500}
  vision: {share: 50, min_gpus: 1}
  speech: {share: 5}
policy: {debug_runtime: 0}
webhooks: {hosts: ['127.0.0.1:1']}  # Nothing listens there, so a call stays stored.
health:
  max_out: 3
  checks: [{name: disk, command: [sh, -c, 'test $FAIRGPU_NODE != old-1 -a ! -e $FAIRGPU_NODE.sick'], every: 2s}]
  repair: {command: [sh, -c, 'test -e $FAIRGPU_NODE.sick && rm $FAIRGPU_NODE.sick'], tries: 1}
