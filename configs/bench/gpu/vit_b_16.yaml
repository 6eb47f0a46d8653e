# The model, batch, optimiser and arithmetic of `vit_b_16` in bench/peer_ddp.py.
output: runs/bench/vit_b_16
model: {name: vit, outputs: 1000}
data:
  train: {format: synthetic, samples: 1024, shape: [3, 224, 224], classes: 1000}
  workers: 12
loss: cross_entropy
optimizer: {name: adamw, lr: 3e-4}
train: {steps: 24, batch_size: 128, drop_last: true, precision: bf16}
