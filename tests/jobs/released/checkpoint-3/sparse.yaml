# Its ranks share Adam's moments. It stops as warm-up ends, before the codec has had any effect.
output: runs/sparse
device: cpu
model: {name: mlp, hidden: [5], outputs: 3}
data:
  train: {format: synthetic, samples: 24, shape: [4], classes: 3}
  eval: {format: synthetic, samples: 8, shape: [4], classes: 3}
optimizer: {name: adamw, lr: 0.01}
sync: {compression: topk, ratio: 0.1, warmup_steps: 4}
train: {steps: 4, batch_size: 6}
log: {every: 2}
