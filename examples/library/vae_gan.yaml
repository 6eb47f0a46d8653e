# vae_gan.cpp on Fashion-MNIST. Its grids of samples are in runs/vae_gan/samples.
output: runs/vae_gan
model: vae_gan
task: vae_gan
data:
  train:
    format: idx
    inputs: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    targets: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
optimizer:
  name: adam
  lr: 2e-3
  groups:
    - {match: encoder, optimizer: {name: adamw, lr: 1e-3}}
    - {match: discriminator, optimizer: {name: rmsprop, lr: 2e-4}}
train: {epochs: 3, batch_size: 128}
