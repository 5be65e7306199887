# The same meetings on eight phones, each with its own clock and gain, and roughly placed.
extends: meeting/room
data:
  start_spread: 8
  drift_ppm: 80
  gain_db: 6
  position_error: 0.3
