# The job on which the settings of `sync` are compared.
extends: fashion_mnist.yaml
output: runs/fashion_mnist_mlp
model: {name: mlp}
optimizer: {nesterov: false, weight_decay: 0}
schedule: {warmup_steps: 0}
train: {epochs: 2}
sync: {compression: none}
