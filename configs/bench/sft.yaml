# Instruction tuning as bench/peer_sft.py does it. bench/language_models.py writes the chats.
model: {hf: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: {format: chat, path: "${CHATS}"}
  shuffle: false
task: {name: language_model, sample_length: 0}
optimizer: {name: adamw, lr: 1e-4, weight_decay: 0}
train: {batch_size: 8, steps: 10, threads: 1}
log: {every: 1}
