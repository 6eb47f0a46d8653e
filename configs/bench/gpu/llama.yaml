# The model, batch, optimiser and arithmetic of `llama` in bench/peer_ddp.py: TinyLlama 1.1B, with 4
# of its 22 blocks.
output: runs/bench/llama
model: {name: llama, vocabulary: 32000, width: 2048, depth: 4, heads: 32, groups: 4, hidden: 5632}
data:
  train: {format: synthetic_tokens, samples: 4096, sequence_length: 2048, vocabulary: 32000}
loss: cross_entropy
optimizer: {name: adamw, lr: 3e-4}
train: {steps: 24, batch_size: 4, drop_last: true, precision: bf16}
