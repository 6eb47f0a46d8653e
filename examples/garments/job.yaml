# A U-Net that gives each pixel of a scene its garment, or the background. Run draw_scenes.py first.
output: runs/garments
model: {name: unet, channels: [8, 16, 32, 64], outputs: 11}
data:
  train: {format: image_pairs, images: data/images, masks: data/masks}
  eval_fraction: 0.1
  transforms:
    - {name: random_crop, size: 56, padding: 4}
    - {name: color_jitter, brightness: 0.2}
loss:
  name: sum
  terms:
    - {name: cross_entropy, class_axis: 1}
    - {name: dice, class_axis: 1, factor: 0.5}
optimizer: {name: adamw, lr: 0.01}
schedule: {name: one_cycle}
train: {epochs: 3, batch_size: 16}
eval: {metrics: [accuracy, mean_iou]}
