# A narrow E2ESL that learns on a CPU in minutes, from short clips and short responses.
extends: localize/paper
model: {name: e2esl, width: 64}
optim: {name: muon, lr: 0.002}
simulator: {train_length: 0.15, train_oversample: 2}
trainer: {max_steps: 1500, val_check_interval: 500}
data: {batch_size: 16, train_seconds: 0.25, valid_scenes: 50}
