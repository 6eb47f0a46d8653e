# A narrow MobileNetV2 on Fashion-MNIST. It is made for larger images: five halvings leave one pixel.
extends: ../fashion_mnist.yaml
output: runs/mobilenet
model: {name: mobilenet_v2, width_multiplier: 0.5}
optimizer: {name: adamw, lr: 4e-3, weight_decay: 0.05, decay: matrices}
train: {epochs: 2}
sync: {compression: none}
