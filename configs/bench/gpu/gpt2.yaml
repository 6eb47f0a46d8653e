# The model, batch, optimiser and arithmetic of `gpt2` in bench/peer_ddp.py: GPT-2 124M.
output: runs/bench/gpt2
model: {name: gpt2, vocabulary: 50257}
data:
  train: {format: synthetic_tokens, samples: 4096, sequence_length: 1024, vocabulary: 50257}
loss: cross_entropy
optimizer: {name: adamw, lr: 3e-4}
train: {steps: 24, batch_size: 8, drop_last: true, precision: bf16}
