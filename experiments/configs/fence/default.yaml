# Trains the shipped fence. Give it data.speech and data.noise.
task: fence
model: {name: beam-fence}
simulator: {absorption: sabine}
trainer: {max_steps: 22000, val_check_interval: 5500}
data:
  valid_scenes: 24
  # Arrays, zones and rooms as people have them.
  array: [centred-ring, ring, ring, line, irregular]
  nodes: [2, 9]
  radius: [0.02, 0.1]
  turned: true
  array_height: [0.6, 1.5]
  off_centre: 1
  misplaced: [0, 0.002]
  zones: 2
  zone_width: [30, 180]
  margin: 8
  room_side: [3, 9]
  room_height: [2.3, 4]
  t60: [0.15, 0.8]
  wall_spread: 0.8
  distance: [0.5, 3]
  talker_height: [0.8, 1.8]
  directivity: [0, 0.35]
  talkers: [0, 1]
  level_db: [-6, 6]
  outside_talkers: [0, 1]
  outside_db: [-5, 10]
  point_noise: 0.3
  snr_db: [15, 55]
  gain_db: [0, 1.5]
  colour_db: [0, 0.4]
  clipped: 0.1
  band_limited: 0.1
  variants:
    any: {share: 12}
    any-two: {share: 12, talkers: 1}
    any-large: {share: 4, nodes: [10, 16], talkers: 1}
    small-rings: {share: 8, array: ring, nodes: [3, 6], radius: [0.02, 0.05], diffuse_noise: true}
    # The protocols' conditions.
    poster: &poster
      share: 20
      array: centred-ring
      nodes: 9
      radius: 0.065
      turned: false
      array_height: 0.75
      off_centre: 0
      misplaced: 0
      zones: {left: {azimuth: [0, 60]}, right: {azimuth: [-60, 0]}}
      margin: 15
      room_side: [4, 6]
      room_height: [2.5, 3.5]
      t60: [0.2, 0.6]
      wall_spread: 0
      distance: [1.2, 1.8]
      talker_height: [1.1, 1.7]
      directivity: 0
      talkers: 1
      level_db: [-2.5, 2.5]
      outside_talkers: 0
      outside_db: [0, 10]
      point_noise: 0
      snr_db: [30, 40]
      gain_db: 0
      colour_db: 0
      clipped: 0
      band_limited: 0
    rings: {<<: *poster, share: 20, array: ring, nodes: [4, 6], radius: [0.04, 0.06], turned: true}
    hard: {<<: *poster, share: 14, outside_talkers: [1, 2], single_talk: 0.2, point_noise: 0.8}
    lone: {<<: *poster, share: 10, array: [centred-ring, ring], nodes: [4, 9], turned: true,
           zones: 2, zone_width: [30, 120], margin: 8, outside_talkers: 1, single_talk: 1}
