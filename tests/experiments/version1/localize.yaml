task: localize
seed: 0
init: null
test: false
checkpoint_seconds: 60.0
data:
  speech: null
  noise: null
  seconds: 0.5
  train_seconds: 0.25
  train_scenes: 6
  valid_scenes: 1
  test_scenes: 5625
  batch_size: 2
  eval_batch_size: 1
  workers: 0
  room_side: [3.0, 6.0]
  room_height: [2.5, 3.5]
  t60: 0.3
  snr_db: [20, 50]
  point_noise: 0.0
  point_snr_db: [5.0, 20.0]
  wall_spread: 0.0
  directivity: 0.0
  gain_db: 0.0
  colour_db: 0.0
  clipped: 0.0
  band_limited: 0.0
  variants: {}
  manifest: null
  nodes: 4
  train_nodes: null
  cells: 15
  train_rooms:
  - [5, 7, 3]
  - [10, 10, 3]
  - [7, 9, 3]
  - [8, 8, 3]
  - [8, 6, 3]
  - [5, 5, 3]
  - [7, 4, 3]
  - [6, 7, 3]
  - [5, 4, 3]
  - [9, 8, 3]
  test_rooms:
  - [5, 6, 3]
  - [7, 8, 3]
  - [5, 8, 3]
  - [6, 6, 3]
  - [6, 9, 3]
  in_cells: true
  position_error: 0.0
  wall_margin: 0.3
  node_height: [1, 2]
  talker_height: [1, 2]
  snr_against: source
  clock_ms: 0.0
  speed_error: 0.0
  clustered: 0.0
  unmeasured: 0.0
  faulty: 0.0
  other_sounds: 0.0
  brief: 0.0
  mismatched: 0.0
simulator: {backend: auto, absorption: sabine, high_pass: true, train_length: 0.6,
  train_oversample: 4}
model: {name: e2esl, width: 8, cells: 15}
optim: {name: adam, lr: 0.0003, weight_decay: 0.0, warmup: 0.03}
trainer: {accelerator: auto, devices: 1, num_nodes: 1, precision: 32-true, max_steps: 1,
  val_check_interval: 2500, log_every_n_steps: 25, gradient_clip_val: 5.0}
wandb: {mode: disabled, project: null, entity: null, group: null}
