# Trains the part of pair-map that finds several talkers, and leaves the rest as it is.
# Give it init=MODEL and data.speech.
task: localize
model: {name: pair-map}
trainer: {max_steps: 2000, val_check_interval: 2000}
test: false
data:
  scenes: crowd
  batch_size: 3
  group_size: 1
  valid_scenes: 20
  seconds: 3
  lead_in: 0.3
  talkers: [2, 5]
  spacing: 0.6
  level_db: [-5, 5]
  brief: 0.25
  nodes: [5, 10]
  node_height: [0.7, 2.2]
  talker_height: [1.0, 1.8]
  position_error: [0, 0.06]
  speed_error: 0.02
  wall_margin: 0.15
  clustered: 0.2
  mounted: 0.4
  unmeasured: 0.3
  room_side: [3.5, 9]
  room_height: [2.4, 3.4]
  t60: [0.25, 0.9]
  t60_slope: [0.05, 0.25]
  scattering: [0.05, 0.5]
  wall_spread: 0.7
  air: true
  tables: true
  directivity: [talker, loudspeaker]
  shaded: [0, 0.3]
  snr_db: [12, 40]
  fans: 0.2
  fan_snr_db: [-5, 15]
  gain_db: [0, 6]
  colour_db: [0, 3]
  band_limited: 0.2
  variants:
    furnished: {share: 5}
    swaying: {share: 3, seconds: 4, talkers: [1, 4], sway: [0.02, 0.06], turning: 15}
    one: {share: 6, seconds: 2, talkers: 1, nodes: [3, 12]}
    one-long: {share: 2, seconds: 4, talkers: [1, 2]}
    in-turn: {share: 3, seconds: 4, talkers: [1, 4], brief: 1, t60: [0.2, 0.7]}
    many-nodes: {share: 1, seconds: 2, talkers: [1, 6], nodes: [11, 16]}
    few-nodes: {share: 3, talkers: [1, 3], nodes: [3, 5]}
    rough: {share: 3, talkers: [1, 3], position_error: [0.08, 0.4]}
    short: {share: 4, seconds: 1, talkers: [1, 3], brief: 0}
    walking: {share: 4, seconds: 0.5, talkers: [1, 2], brief: 0, walking: [0, 1.4]}
    bare: &bare
      share: 5
      seconds: 4
      talkers: [2, 6]
      spacing: 0.8
      level_db: [-3, 3]
      brief: 0.15
      nodes: [6, 9]
      node_height: [0.7, 1.6]
      position_error: [0, 0.02]
      room_side: [4.5, 8]
      t60: [0.3, 0.7]
      speed_error: 0.005
      t60_slope: 0
      scattering: 0
      air: false
      tables: false
      directivity: 0
      shaded: 0
      clustered: 0
      mounted: 0
      unmeasured: 0.15
      fans: 0.1
      band_limited: 0.1
    bare-few: {<<: *bare, share: 3, seconds: 2, talkers: [1, 2], nodes: [4, 10], unmeasured: 0.3,
               brief: 0.5}
