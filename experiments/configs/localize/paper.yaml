# The E2ESL paper's scenes. It states no heights; these are ours.
task: localize
simulator: {absorption: sabine}
data:
  train_rooms: [[5, 7, 3], [10, 10, 3], [7, 9, 3], [8, 8, 3], [8, 6, 3],
                [5, 5, 3], [7, 4, 3], [6, 7, 3], [5, 4, 3], [9, 8, 3]]
  test_rooms: [[5, 6, 3], [7, 8, 3], [5, 8, 3], [6, 6, 3], [6, 9, 3]]
  cells: 15
  in_cells: true
  nodes: 30
  node_height: [1, 2]
  talker_height: [1, 2]
  seconds: 2
  t60: [0.3, 1.0]
  snr_db: [20, 50]
  snr_against: source
  test_scenes: 5625  # 5 for each cell of each room
