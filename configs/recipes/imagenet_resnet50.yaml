# ResNet-50 on ImageNet, by the standard recipe of 90 epochs. It has not been run to the end.
# IMAGENET names a folder with train/ and val/, each with a folder of JPEG files for each class.
output: runs/imagenet_resnet50
model: {name: resnet, depth: 50, outputs: 1000}
data:
  train: {format: image_folder, path: "${IMAGENET}/train"}
  eval: {format: image_folder, path: "${IMAGENET}/val"}
  transforms:
    - {name: random_resized_crop, size: 224}
    - horizontal_flip
    - to_tensor
    - {name: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  eval_transforms:
    - {name: resize, size: 256}
    - {name: center_crop, size: 224}
    - to_tensor
    - {name: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  workers: 8
optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 1e-4}
schedule: {name: step, milestone_epochs: [30, 60]}
train: {epochs: 90, batch_size: 256, precision: bf16}
eval: {metrics: [accuracy, top_k], monitor: accuracy}
checkpoint: {every: 30m}
