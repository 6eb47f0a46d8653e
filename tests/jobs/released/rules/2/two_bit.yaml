device: cpu
optimizer: {name: sgd, lr: 0.1}
train: {steps: 2, batch_size: 4}
log: {every: 1, tensorboard: false}
model:
  name: mlp
  hidden: []
  outputs: 3
data:
  train: {format: npy, inputs: flat.npy, targets: classes.npy}
sync: {compression: 2bit}
