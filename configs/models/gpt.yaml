# A small GPT on the bytes of Debian's package fortunes. What it writes is in runs/gpt/samples.
output: runs/gpt
model: {name: gpt2, context: 64, width: 128, depth: 3, heads: 4}
data:
  train: {format: text, path: /usr/share/games/fortunes/*.u8, sequence_length: 64}
  eval_fraction: 0.05
task: {name: language_model, prompt: "The meaning of life is "}
optimizer: {name: adamw, lr: 4e-3, betas: [0.9, 0.95], weight_decay: 0.1, decay: matrices}
schedule: {name: cosine, warmup_steps: 100}
train: {epochs: 1, batch_size: 32, drop_last: true, clip_norm: 1}
eval: {every: 400}
