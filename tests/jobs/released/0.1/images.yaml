device: cpu
model:
  name: sequential
  layers: [{name: conv, channels: 2, size: 3}, batch_norm, relu, flatten, {name: linear, outputs: 2}]
data:
  train: {format: image_folder, path: photos}
  eval_fraction: 0.25
  transforms: [{name: random_crop, size: 6}, horizontal_flip]
optimizer: {name: sgd, lr: 0.05, momentum: 0.9}
train: {steps: 4, batch_size: 4, ema: 0.5}
log: {every: 2}
