# A small U-Net that gives each pixel of a Fashion-MNIST image its garment, or the background.
extends: ../fashion_mnist.yaml
output: runs/unet
model: {name: unet, channels: [8, 16, 32, 64], outputs: 11}
data:
  train: {mask_threshold: 25}
  eval: {mask_threshold: 25}
loss:
  name: sum
  terms:
    - {name: cross_entropy, class_axis: 1}
    - {name: dice, class_axis: 1, factor: 0.5}
optimizer: {name: adamw, lr: 0.01}
schedule: {name: one_cycle, warmup_steps: 0}
train: {epochs: 1, batch_size: 64}
eval: {metrics: [accuracy, mean_iou]}
sync: {compression: none}
