# Four microphones at the corners of a 10 × 5 cm conference phone.
mics:
  - [0.05, 0.025, 0]
  - [-0.05, 0.025, 0]
  - [-0.05, -0.025, 0]
  - [0.05, -0.025, 0]
zones:
  presenter: {azimuth: [60, 120]}
  audience: {azimuth: [120, 240]}
