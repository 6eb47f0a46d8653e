device: cpu
model: {onnx: net.onnx, lora: {rank: 2, targets: [0.weight]}}
data:
  train: {format: npy, inputs: x.npy, targets: y.npy}
  eval_fraction: 0.25
optimizer: {name: adamw, lr: 0.01}
train: {steps: 4, batch_size: 6}
log: {every: 2}
