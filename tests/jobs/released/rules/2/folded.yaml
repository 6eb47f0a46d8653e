device: cpu
optimizer: {name: sgd, lr: 0.1}
train: {steps: 2, batch_size: 4}
log: {every: 1, tensorboard: false}
model: {onnx: folded.onnx}
data:
  train: {format: npy, inputs: x.npy, targets: y.npy}
loss: mse
