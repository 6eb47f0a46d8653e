# Fine-tunes MiniLM to tell the topic of a fortune. Run prepare.py first.
output: runs/fortunes
model:
  onnx: data/minilm.onnx
  head: {from: last_hidden_state, pool: mean, outputs: 8}
  freeze: embeddings
data:
  train:
    format: npy
    inputs:
      input_ids: data/train_input_ids.npy
      attention_mask: data/train_attention_mask.npy
      token_type_ids: data/train_token_type_ids.npy
    targets: data/train_labels.npy
  eval:
    format: npy
    inputs:
      input_ids: data/eval_input_ids.npy
      attention_mask: data/eval_attention_mask.npy
      token_type_ids: data/eval_token_type_ids.npy
    targets: data/eval_labels.npy
optimizer: {name: adamw, lr: 2e-4}
schedule: {name: cosine, warmup_steps: 8}
train: {epochs: 1, batch_size: 32, clip_norm: 1}
log: {every: 20}
