# Scores or fine-tunes a model on real recordings. Give it data.manifest.
task: localize
init: default
model: {name: pair-map}
optim: {lr: 0.0005}
trainer: {max_steps: 200, val_check_interval: 50}
data:
  manifest: ""
  nodes: 128  # all that a recording has
  batch_size: 4
