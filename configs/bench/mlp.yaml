# The model, batch, optimiser and arithmetic of `mlp` in bench/peer_ddp.py.
extends: cnn.yaml
output: runs/bench/mlp
model: {name: mlp}
train: {steps: 400}
