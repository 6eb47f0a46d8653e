# The model, batch, optimiser and arithmetic of `cnn` in bench/peer_ddp.py.
extends: ../fashion_mnist.yaml
output: runs/bench/cnn
data: {eval: null}
optimizer: {nesterov: false, weight_decay: 0}
schedule: {name: constant, warmup_steps: 0}
train: {steps: 100, drop_last: true, threads: 1}
sync: {compression: none}
