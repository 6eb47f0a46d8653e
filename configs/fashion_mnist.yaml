# A small convolutional network on Fashion-MNIST, from Debian's package dataset-fashion-mnist.
output: runs/fashion_mnist
model: {name: cnn}
data:
  train:
    format: idx
    inputs: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    targets: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  eval:
    format: idx
    inputs: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    targets: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
loss: cross_entropy
optimizer: {name: sgd, lr: 0.05, momentum: 0.9, nesterov: true, weight_decay: 5e-4}
schedule: {name: cosine, warmup_steps: 100}
train: {epochs: 3, batch_size: 128}
sync: {compression: fp16}
