device: cpu
optimizer: {name: sgd, lr: 0.1}
train: {steps: 2, batch_size: 3}
log: {every: 1, tensorboard: false}
model:
  name: mlp
  hidden: []
  outputs: 3
data:
  train: {format: webdataset, path: 'shards/**/{a,z}.tar'}
  transforms:
  - {name: resize, size: 2}
  - {name: resize, size: 3}
