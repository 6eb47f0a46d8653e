# Tells which of four collections a fortune is from, by its bytes.
output: runs/text_cnn
model: {name: text_cnn, width: 32, windows: [3, 5, 7], filters: 64, outputs: 4}
data:
  train:
    format: lines
    path: /usr/share/games/fortunes/{computers,definitions,politics,songs-poems}
    label: file
    divider: "%"
  eval_fraction: 0.15
optimizer: {name: adamw, lr: 3e-3, weight_decay: 0.05}
schedule: {name: plateau, patience: 1, factor: 0.5}
train: {epochs: 30, batch_size: 32}
eval: {monitor: accuracy, patience: 4}
checkpoint: {export: best}
