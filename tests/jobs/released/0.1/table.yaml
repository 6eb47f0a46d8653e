device: cpu
model: {name: mlp, hidden: [4], outputs: 3}
data:
  train: {format: csv, path: rows.csv, target: kind, categorical: [soil]}
  eval_fraction: 0.25
  transforms: [standardize]
optimizer: {name: adamw, lr: 0.01}
schedule: constant
train: {steps: 4, batch_size: 6}
log: {every: 2}
