# mpirun -n 2 build/snake train job.yaml
output: runs/snake
model:
  name: sequential
  layers: [{name: linear, outputs: 32}, {name: snake, frequency: 0.5}, {name: linear, outputs: 10}]
data:
  train: {format: synthetic, samples: 2000, shape: [64]}
  eval: {format: synthetic, samples: 500, shape: [64], seed: 1}
optimizer: {name: adam, lr: 1e-2}
train: {epochs: 4, batch_size: 100}
