# A CIFAR-style ResNet of one block a stage, on Fashion-MNIST.
extends: ../fashion_mnist.yaml
output: runs/resnet
model: {name: resnet, depth: 8, width: 32}
data:
  transforms: [horizontal_flip, {name: normalize, mean: 0.286, std: 0.353}]
loss: {name: cross_entropy, label_smoothing: 0.1}
optimizer: {lr: 0.2, decay: matrices}
schedule: {name: linear, warmup_steps: 400}
train: {epochs: 6}
sync: {compression: none}
