# Every name here but the schedule's is from components.cpp.
output: runs/components
model: {name: gated, outputs: 3}
data:
  train: {format: spirals, samples: 960}
  eval: {format: spirals, samples: 301}
  transforms: [{name: shake, reach: 0.05}]
loss: {name: poly, epsilon: 2}
optimizer: {name: signum, lr: 0.02}
schedule: cosine
train: {epochs: 20, batch_size: 64}
sync: {compression: int8}
