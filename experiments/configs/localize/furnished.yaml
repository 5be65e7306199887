# Rooms as they are: microphones on the walls, the ceiling and tables, and a talker who faces anywhere.
task: localize
data:
  room_side: [3, 9]
  room_height: [2.4, 3.2]
  t60: [0.3, 0.9]
  t60_slope: [0.05, 0.25]
  scattering: [0.1, 0.5]
  wall_spread: 0.7
  air: true
  tables: true
  nodes: [5, 16]
  mounted: 1
  position_error: 0.02
  talker_height: [1.0, 1.8]
  directivity: [talker, loudspeaker]
  sway: 0.05
  turning: 15
  shaded: 0.2
  snr_db: [20, 40]
  test_scenes: 500
