# The model, batch, optimiser and arithmetic of `lstm` in bench/peer_ddp.py.
output: runs/bench/lstm
model: {name: lstm, width: 256, depth: 2}
data:
  train: {format: synthetic_tokens, samples: 4096, sequence_length: 64, vocabulary: 256}
loss: cross_entropy
optimizer: {name: adamw, lr: 3e-4}
train: {steps: 24, batch_size: 32, drop_last: true, threads: 1}
