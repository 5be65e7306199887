# How each network trains, unless a config or key=value says otherwise.
all:
  trainer:
    accelerator: auto
    devices: 1
    num_nodes: 1
    precision: auto  # bf16 where the hardware has it
    max_steps: 1000
    val_check_interval: 1000
    log_every_n_steps: 25
    gradient_clip_val: 5.0

ddess:
  data: {batch_size: 4, train_seconds: 1.008}
  optim: {name: muon, lr: 0.003, weight_decay: 0.02}
  trainer: {max_steps: 17000, val_check_interval: 4250}

conv-tasnet:
  data: {batch_size: 4, train_seconds: 1.0}
  optim: {name: muon, lr: 0.003, weight_decay: 0.02}
  trainer: {max_steps: 12000, val_check_interval: 3000}

pair-map:
  data: {batch_size: 8}
  optim: {name: muon, lr: 0.004, weight_decay: 0.02}
  trainer: {max_steps: 4000}

e2esl:
  data: {batch_size: 32}
  optim: {name: adam, lr: 0.0003}
  trainer: {max_steps: 50000, val_check_interval: 2500}

beam-fence:
  data: {batch_size: 4, train_seconds: 1.52}
  optim: {name: muon, lr: 0.008, weight_decay: 0.02}
  trainer: {max_steps: 4000}
