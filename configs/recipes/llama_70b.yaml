# All the weights of Llama 3.3 70B, for four hosts of 8 GPUs with 80 GB each. It has been planned,
# but not run. CHATS names a file of chats.
output: runs/llama_70b
model: {hf: meta-llama/Llama-3.3-70B-Instruct}
data:
  train: {format: chat, path: "${CHATS}", max_length: 4096}
  eval_fraction: 0.01
task: {name: language_model, sample_length: 0}  # Each token would gather all the weights.
optimizer: {name: adamw, lr: 1e-5, weight_decay: 0}
schedule: {name: cosine, warmup_steps: 20}
train: {epochs: 2, batch_size: 64, clip_norm: 1, precision: bf16}
sync: {shard_parameters: true}
checkpoint: {every: 1h, keep: 2}
slurm: {nodes: 4, gpus_per_node: 8}
