# Fine-tunes MiniLM to tell the topic of a fortune. Run write_table.py first.
output: runs/fortunes
model:
  onnx: data/minilm.onnx
  head: {from: last_hidden_state, pool: mean, outputs: 8}
  freeze: embeddings
data:
  train:
    format: csv
    path: data/fortunes.csv
    text: fortune
    target: topic
    tokenizer: data/tokenizer.json
    buckets: [24, 48]
  eval_fraction: 0.2
optimizer: {name: adamw, lr: 2e-4}
schedule: {name: cosine, warmup_steps: 8}
train: {epochs: 1, batch_size: 32, clip_norm: 1}
log: {every: 20}
