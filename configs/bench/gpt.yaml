# The model, batch, optimiser and arithmetic of `gpt` in bench/peer_ddp.py.
output: runs/bench/gpt
model: {name: gpt2, context: 128, width: 256, depth: 4, heads: 4}
data:
  train: {format: synthetic_tokens, samples: 4096, sequence_length: 128, vocabulary: 256}
loss: cross_entropy
optimizer: {name: adamw, lr: 3e-4}
train: {steps: 24, batch_size: 16, drop_last: true, threads: 1}
