output: runs/sharded
device: cpu
model: {name: mlp, hidden: [5], outputs: 3}
data:
  train: {format: synthetic, samples: 24, shape: [4], classes: 3}
  eval: {format: synthetic, samples: 8, shape: [4], classes: 3}
optimizer: {name: adamw, lr: 0.01}
sync: {shard_parameters: true}
train: {steps: 4, batch_size: 6, ema: 0.9}
log: {every: 2}
checkpoint: {every: 2, keep: 1}
