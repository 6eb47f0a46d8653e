device: cpu
model: {name: mlp, hidden: [16], outputs: 3}
data:
  train: {format: npy, inputs: x.npy, targets: y.npy}
  eval_fraction: 0.25
optimizer: {name: sgd, lr: 0.05, momentum: 0.9}
sync: {mode: diloco, parts: 2, period: 3, delay: 2, compression: powersgd, rank: 1}
train: {steps: 4, batch_size: 6}
log: {every: 2}
