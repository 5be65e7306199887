# Trains the shipped localizer. Give it data.speech and data.noise.
task: localize
model: {name: pair-map}
simulator: {absorption: sabine}
trainer: {max_steps: 5000, val_check_interval: 2500}
data:
  valid_scenes: 200
  # Rooms as people have them.
  room_side: [2, 15]
  room_height: [2.2, 4.5]
  t60: [0.15, 1.0]
  nodes: [3, 16]
  wall_margin: 0.05
  node_height: [0.05, 2.8]
  talker_height: [0.3, 2.0]
  position_error: [0, 0.5]
  speed_error: 0.01
  snr_db: [0, 45]
  lead_in: 0.2
  facing_db: [0, 10]
  shaded: [0, 0.3]
  point_noise: 0.3
  point_snr_db: [5, 30]
  wall_spread: 1.0
  directivity: [0, 0.4]
  gain_db: [0, 10]
  colour_db: [0, 4]
  clipped: 0.1
  band_limited: 0.25
  clustered: 0.35
  mounted: 0.3
  misplaced: 0.12
  unmeasured: 0.25
  faulty: 0.2
  other_sounds: 0.15
  claps: 0.08
  brief: 0.2
  mismatched: 0.1
  variants:
    real: {share: 6, train_seconds: 1}
    real-far: {share: 3, room_side: [4, 10], nodes: [6, 16], position_error: [0, 0.05], clustered: 1,
               mounted: 0, unmeasured: 0.5}
    real-small: {share: 5, room_side: [2, 8], position_error: [0, 0.05]}
    real-many: {share: 1, train_seconds: 1, nodes: [17, 64]}
    furnished: &furnished
      share: 10
      t60: [0.2, 1.0]
      t60_slope: [0, 0.3]
      scattering: [0.05, 0.6]
      air: true
      tables: true
      directivity: [talker, loudspeaker]
      facing_db: [0, 4]
      blocked: [0, 0.08]
    furnished-short: {<<: *furnished, share: 7, train_seconds: 0.5, brief: 0, claps: 0.25}
    furnished-walking: {<<: *furnished, share: 3, train_seconds: 0.5, brief: 0, claps: 0, walking: [0.2, 1.2],
                        room_side: [3, 9], position_error: [0, 0.05]}
    furnished-mounted: &mounted
      <<: *furnished
      share: 18
      train_seconds: 1
      room_side: [3, 9]
      room_height: [2.3, 3.2]
      t60: [0.3, 0.9]
      nodes: [4, 16]
      position_error: [0.01, 0.05]
      talker_height: [0.8, 1.9]
      mounted: 0.75
      clustered: 0.1
      snr_db: [15, 45]
      faulty: 0.1
      misplaced: 0.06
      mismatched: 0.06
    furnished-swaying: {<<: *mounted, share: 7, train_seconds: 2, sway: [0.02, 0.08], turning: [0, 30]}
    furnished-unsynced: {<<: *furnished, share: 4, room_side: [2, 10], nodes: [3, 24], clock_ms: [5, 50],
                         mismatched: 0.05}
    arrays: &arrays
      <<: *furnished
      share: 5
      train_seconds: 1
      room_side: [3, 9]
      nodes: [3, 4]
      node_mics: 4
      node_diameter: [0.05, 0.2]
      position_error: [0, 0.1]
      clock_ms: [5, 50]
      talker_height: [0.8, 1.9]
      colour_db: [0, 1]
      mounted: 0.15
      clustered: 0.1
      faulty: 0.05
      misplaced: 0
      mismatched: 0.05
    arrays-of-two: {<<: *arrays, share: 1.5, nodes: [3, 7], node_mics: 2}
    arrays-of-six: {<<: *arrays, share: 1, nodes: 3, node_mics: 6}
    # The bare protocols' conditions, in rooms of random size.
    cells: &cells
      share: 13
      <<: &clean
        node_height: [1, 2]
        talker_height: [1, 2]
        room_height: [2.6, 3.4]
        point_noise: 0
        speed_error: 0
        wall_spread: 0
        directivity: 0
        gain_db: 0
        colour_db: 0
        clipped: 0
        band_limited: 0
        clustered: 0
        mounted: 0
        misplaced: 0
        facing_db: 0
        shaded: 0
        claps: 0
        unmeasured: 0
        faulty: 0
        other_sounds: 0
        brief: 0
        mismatched: 0.04
      in_cells: true
      room_side: [4, 10]
      nodes: [4, 12]
      t60: [0.3, 1.0]
      snr_db: [20, 50]
      snr_against: source
    cells-many: {<<: *cells, share: 6, nodes: [13, 32]}
    cells-unsynced: {<<: *cells, share: 4, nodes: [8, 32], clock_ms: 50, gain_db: 6, mismatched: 0}
    surveyed: &surveyed
      <<: *clean
      share: 8
      room_side: [3, 7]
      nodes: [4, 8]
      wall_margin: 0.3
      position_error: [0, 0.005]
      t60: [0.2, 1.0]
      snr_db: [15, 30]
    surveyed-arrays: {<<: *surveyed, share: 3, nodes: [3, 4], node_mics: 4, node_diameter: [0.06, 0.2], clock_ms: 50}
