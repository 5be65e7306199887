# The paper's scenes, heard by separate recorders.
extends: localize/paper
data:
  clock_ms: 50
  gain_db: 6
