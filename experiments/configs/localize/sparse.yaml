# A few surveyed microphones in a small room.
task: localize
simulator: {absorption: sabine}
data:
  room_side: [3, 6]
  room_height: [2.5, 3.5]
  nodes: [4, 7]
  wall_margin: 0.3
  node_height: [1, 2]
  talker_height: [1, 2]
  seconds: 2
  t60: [0.2, 1.0]
  snr_db: [15, 30]
  snr_against: received
  test_scenes: 1000
