# Fine-tunes the shipped fence for one array and its zones. Give it data.layout.
extends: fence/default
init: default
optim: {lr: 0.002}
trainer: {max_steps: 1900, val_check_interval: 950}
data:
  layout: ""
  nodes: null
  variants: {}
  talkers: 1
  single_talk: 0.15
