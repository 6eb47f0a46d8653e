output: /tmp/r/runs/sparse
seed: 0
device: cpu
model:
  name: mlp
  batch_norm: false
  hidden: [5]
  outputs: 3
  activation: relu
  dropout: 0
  weights: null
  skip_weights: null
  refit: false
  freeze: null
  train: []
  frozen_type: auto
  head: null
  lora: null
data:
  train:
    format: synthetic
    samples: 24
    shape: [4]
    classes: 3
    seed: 0
  eval:
    format: synthetic
    samples: 8
    shape: [4]
    classes: 3
    seed: 0
  eval_fraction: null
  split: null
  balance: false
  shuffle: true
  transforms: []
  eval_transforms: null
  on_error: stop
  workers: auto
task:
  name: auto
loss:
  name: cross_entropy
  ignore_index: -100
  class_axis: null
  from_logits: true
  label_smoothing: 0
  class_weights: null
  output: null
  target: null
  factor: 1
optimizer:
  name: adamw
  lr: 0.01
  betas: [0.9, 0.999]
  eps: 1e-08
  weight_decay: 0.01
  decay: all
  layer_decay: null
  groups: []
schedule:
  name: constant
  warmup_steps: 0
  warmup_epochs: 0
  min_lr: 0
train:
  epochs: 3
  steps: 4
  time_limit: null
  batch_size: 6
  drop_last: false
  accumulate: 1
  recompute: false
  memory: auto
  clip_norm: null
  ema: null
  max_skipped_steps: 10
  detect_nan: false
  precision: fp32
  deterministic: false
  autotune: false
  threads: auto
sync:
  mode: full
  parts: null
  period: null
  delay: 0
  outer:
    lr: null
    momentum: null
  compression:
    name: topk
    ratio: 0.1
  warmup_steps: 4
  group: rank
  batch_norm: false
  local_loss: false
  shard_optimizer: false
  shard_parameters: false
  overlap: true
  timeout: 10m
eval:
  every: epoch
  max_samples: null
  metrics: null
  monitor: loss
  patience: null
  min_delta: 0
checkpoint:
  every: 500
  keep: 3
  export: auto
log:
  every: 2
  tensorboard: true
  inputs: false
profile:
  steps: null
health:
  timeout: 20s
  port: 0
launch:
  elastic: false
  balance: false
  allow_public: false
  min_ranks: 1
  max_restarts: 20
  backoff: 1s
  host_failures: 3
  start_timeout: 2m
  interface: null
  bind: true
slurm:
  nodes: 1
  gpus_per_node: 0
  tasks_per_node: null
  cpus_per_task: null
  mem: null
  time: null
  save_before: null
  partition: null
  account: null
  launcher: auto
sweep:
  grid: {}
  random: {}
  trials: 10
  seed: 0
  metric: loss
  goal: auto
  max_parallel: null
