# E2ESL at the paper's size, in an hour of one core: short clips, and Muon in place of Adam.
extends: localize/e2esl-narrow
model: {name: e2esl, width: 512}
optim: {lr: 0.001}
simulator: {train_length: 0.4}
trainer: {max_steps: 1800, val_check_interval: 900}
data: {batch_size: 32}
