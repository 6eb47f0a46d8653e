# The model, batch, optimiser and arithmetic of `mobilenet_v2` in bench/peer_ddp.py.
output: runs/bench/mobilenet_v2
model: {name: mobilenet_v2}
data:
  train: {format: synthetic, samples: 256, shape: [3, 96, 96]}
loss: cross_entropy
optimizer: {name: sgd, lr: 0.05, momentum: 0.9}
train: {steps: 24, batch_size: 32, drop_last: true, threads: 1}
