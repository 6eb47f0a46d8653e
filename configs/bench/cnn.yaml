# The model, batch, optimiser and arithmetic of `cnn` in bench/peer_ddp.py.
extends: ../fashion_mnist.yaml
output: runs/bench/cnn
data: {eval: null}
schedule: constant
train: {steps: 100, drop_last: true, threads: 1}
sync: {compression: none}
