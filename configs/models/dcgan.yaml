# A narrow DCGAN that draws clothes. Its grids of samples are in runs/dcgan/samples.
extends: ../fashion_mnist.yaml
output: runs/dcgan
model: {name: dcgan, latent: 64, width: 32}
data: {eval: null}
optimizer: {name: adam, lr: 1e-3, betas: [0.5, 0.999], weight_decay: 0}
schedule: {name: constant, warmup_steps: 0}
train: {epochs: 3, ema: 0.99}
sync: {compression: none}
