"""Training and scoring from a config: run folders, resuming, launchers and ablations."""
