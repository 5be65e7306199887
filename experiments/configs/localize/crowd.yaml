# Several people who all talk at once. Models are not told how many.
task: localize
simulator: {absorption: sabine}
data:
  scenes: crowd
  talkers: [2, 5]
  spacing: 1.0
  level_db: [-3, 3]
  seconds: 4
  nodes: 8
  node_height: [0.7, 1.6]
  room_side: [4.5, 8]
  t60: [0.3, 0.7]
  snr_db: [20, 30]
  test_scenes: 300
