task: fence
seed: 0
init: null
test: true
checkpoint_seconds: 60.0
data:
  speech: null
  noise: null
  seconds: 0.5
  train_seconds: 0.5
  train_scenes: null
  valid_scenes: 1
  test_scenes: 1
  batch_size: 1
  group_size: 4
  eval_batch_size: 1
  workers: 0
  room_side: [4, 6]
  room_height: [2.5, 3.5]
  t60: 0.3
  snr_db: [30, 40]
  point_noise: 0.0
  point_snr_db: [5.0, 20.0]
  wall_spread: 0.0
  directivity: 0.0
  gain_db: 0.0
  colour_db: 0.0
  clipped: 0.0
  band_limited: 0.0
  variants: {}
  layout: null
  array: centred-ring
  nodes: 2
  radius: 0.065
  turned: false
  array_height: 0.75
  off_centre: 0.0
  misplaced: 0.0
  zones:
    left:
      azimuth: [0, 60]
    right:
      azimuth: [-60, 0]
  zone_width: [30.0, 180.0]
  margin: 18.0
  distance: [1.2, 1.8]
  talker_height: [1.1, 1.7]
  talkers: 1
  level_db: [-2.5, 2.5]
  outside_talkers: 0
  outside_db: [0.0, 10.0]
  single_talk: 0.0
  diffuse_noise: false
  lone_azimuths: []
simulator: {backend: auto, absorption: sabine, high_pass: true, train_length: 0.6,
  train_oversample: 4}
model: {name: ddess, width: 1, masks: soft, mics: 2, zones: 2}
optim: {name: muon, lr: 0.003, weight_decay: 0.02, warmup: 0.03}
trainer: {accelerator: cpu, devices: 1, num_nodes: 1, precision: 32-true, max_steps: 5,
  val_check_interval: 4250, log_every_n_steps: 1, gradient_clip_val: 5.0}
wandb: {mode: disabled, project: null, entity: null, group: null}
