device: cpu
model: {name: lstm, vocabulary: 128, width: 2, depth: 1}
data:
  train: {format: text, path: words.txt, sequence_length: 4}
  eval_fraction: 0.25
task: {name: language_model, carry_state: true, sample_length: 8}
optimizer: {name: adamw, lr: 0.01}
train: {steps: 4, batch_size: 2}
log: {every: 2}
