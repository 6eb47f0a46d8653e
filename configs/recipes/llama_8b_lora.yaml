# LoRA on Llama 3.1 8B, for one host of 8 GPUs with 80 GB each. It has been planned, but not run.
# CHATS names a file of chats.
output: runs/llama_8b_lora
model:
  hf: meta-llama/Llama-3.1-8B-Instruct
  lora: {rank: 16, alpha: 32}
data:
  train: {format: chat, path: "${CHATS}", max_length: 4096}
  eval_fraction: 0.01
optimizer: {name: adamw, lr: 2e-4, weight_decay: 0}
schedule: {name: cosine, warmup_steps: 20}
train: {epochs: 2, batch_size: 64, clip_norm: 1, precision: bf16}
checkpoint: {every: 30m}
