# A small vision transformer on Fashion-MNIST, with Muon for the matrices of its blocks.
extends: ../fashion_mnist.yaml
output: runs/vit
model: {name: vit, patch: 7, width: 64, depth: 3, heads: 4, mlp_ratio: 2}
data:
  transforms: [{name: normalize, mean: 0.286, std: 0.353}]
optimizer:
  name: muon
  lr: 0.01
  momentum: 0.95
  weight_decay: 0.01
  adamw_lr: 3e-3
  groups:
    - match: [patch_embed, cls_token, pos_embed, head]
      optimizer: {name: adamw, lr: 3e-3, weight_decay: 0}
train: {epochs: 3}
eval: {metrics: [accuracy, {name: top_k, k: 3}]}
sync: {compression: none}
