# GPT-2 124M as nanoGPT trains it: 600,000 steps of 491,520 tokens. It has not been run to the end.
# OPENWEBTEXT names a folder with the train.bin and val.bin that nanoGPT's scripts write.
output: runs/gpt2_124m
model: {name: gpt2, vocabulary: 50304}
data:
  train: {format: tokens, path: "${OPENWEBTEXT}/train.bin", dtype: uint16, sequence_length: 1024}
  eval: {format: tokens, path: "${OPENWEBTEXT}/val.bin", dtype: uint16, sequence_length: 1024}
  workers: 1
task: {name: language_model, prompt: [50256]}
optimizer: {name: adamw, lr: 6e-4, betas: [0.9, 0.95], weight_decay: 0.1, decay: matrices}
schedule: {name: cosine, warmup_steps: 2000, min_lr: 6e-5}
train:
  steps: 600000
  batch_size: 480
  accumulate: 5  # Micro-batches of 12 on 8 GPUs.
  drop_last: true
  clip_norm: 1
  precision: bf16
eval: {every: 1000}
checkpoint: {every: 30m}
