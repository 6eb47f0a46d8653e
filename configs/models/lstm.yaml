# An LSTM on the same text, by truncated back-propagation through time.
extends: gpt.yaml
output: runs/lstm
model: {name: lstm, width: 256, depth: 1}
task: {carry_state: true}
optimizer: {lr: 8e-3, weight_decay: 0.01}
