device: cpu
optimizer: {name: sgd, lr: 0.1}
train: {steps: 2, batch_size: 4}
log: {every: 1, tensorboard: false}
model: {name: text_cnn, vocabulary: 5, width: 2, filters: 2, outputs: 2}
data:
  train: {format: csv, path: texts.csv, text: t, target: k, tokenizer: tokenizer.json}
  eval_fraction: 0.25
eval: {every: 2, patience: 9}
