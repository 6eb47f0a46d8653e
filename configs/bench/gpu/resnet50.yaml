# The model, batch, optimiser and arithmetic of `resnet50` in bench/peer_ddp.py.
output: runs/bench/resnet50
model: {name: resnet, depth: 50, outputs: 1000}
data:
  train: {format: synthetic, samples: 1024, shape: [3, 224, 224], classes: 1000}
  workers: 12
loss: cross_entropy
optimizer: {name: sgd, lr: 0.05, momentum: 0.9}
train: {steps: 24, batch_size: 128, drop_last: true, precision: bf16}
