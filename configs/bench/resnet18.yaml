# The model, batch, optimiser and arithmetic of `resnet18` in bench/peer_ddp.py.
output: runs/bench/resnet18
model: {name: resnet, depth: 18, stem: small}
data:
  train: {format: synthetic, samples: 256, shape: [3, 32, 32]}
loss: cross_entropy
optimizer: {name: sgd, lr: 0.05, momentum: 0.9}
train: {steps: 24, batch_size: 64, drop_last: true, threads: 1}
