device: cpu
optimizer: {name: sgd, lr: 0.1}
train: {steps: 2, batch_size: 3}
log: {every: 1, tensorboard: false}
model:
  name: mlp
  hidden: []
  outputs: 3
data:
  train:
    format: csv
    path: rows.csv
    target: y
    categorical: [code, y]
  eval_fraction: 0.25
  transforms: [standardize]
  on_error: skip
eval: {max_samples: 2, every: 2}
