# The variational autoencoder of Kingma and Welling, on Fashion-MNIST.
extends: ../fashion_mnist.yaml
output: runs/vae
model: {name: vae}
optimizer: {name: adam, lr: 2e-3, weight_decay: 0}
train: {epochs: 5}
eval: {metrics: [rmse]}
sync: {compression: none}
