device: cpu
optimizer: {name: sgd, lr: 0.1}
train: {steps: 2, batch_size: 3}
log: {every: 1, tensorboard: false}
model: {name: lstm, vocabulary: 8, width: 2, depth: 1}
data:
  train: {format: tokens, path: tokens.bin, sequence_length: 4}
task: {name: language_model, sample_length: 0}
