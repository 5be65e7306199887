# Two to five people who take turns and sway, on eight surveyed microphones with one clock.
task: meeting
data:
  seconds: 40
  nodes: 8
  talkers: [2, 5]
  sway: 0.05
  snr_db: [20, 30]
  valid_scenes: 20
  test_scenes: 100
