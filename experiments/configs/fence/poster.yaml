# The DDESS poster's scenes, with its authors' public set-up where the poster is silent.
task: fence
simulator: {absorption: sabine}
data:
  array: centred-ring  # 9 microphones: the reference, and 8 round it
  radius: 0.065
  array_height: 0.75
  zones:
    left: {azimuth: [0, 60]}
    right: {azimuth: [-60, 0]}
  room_side: [4, 6]
  room_height: [2.5, 3.5]
  t60: [0.2, 0.6]
  talkers: 1
  margin: 18
  distance: [1.2, 1.8]
  talker_height: [1.1, 1.7]
  level_db: [-2.5, 2.5]
  snr_db: [30, 40]
  seconds: 4
  test_scenes: 200
