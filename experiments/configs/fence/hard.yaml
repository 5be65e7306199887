# The poster's scenes with louder talkers outside every zone, single talk, and a noise source.
extends: fence/poster
data:
  outside_talkers: [1, 2]
  outside_db: [0, 10]
  single_talk: 0.2
  point_noise: 1.0
  point_snr_db: [5, 20]
