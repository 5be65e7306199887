"""`soundfence calibrate`."""

COMMANDS = ()
