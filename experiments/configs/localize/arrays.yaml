# The sparse rooms, with three small arrays that each have their own clock. data.nodes counts arrays.
extends: localize/sparse
data:
  nodes: 3
  node_mics: 4
  node_diameter: 0.1
  clock_ms: 50
  drift_ppm: 50
  test_scenes: 500
