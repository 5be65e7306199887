# The paper's scenes, with a training run short enough to watch.
extends: localize/paper
model: {name: pair-map}
optim: {lr: 0.006}
trainer: {max_steps: 1000, val_check_interval: 250}
test: false
data:
  train_nodes: [6, 20]
  batch_size: 4
  valid_scenes: 20
  test_scenes: 500
