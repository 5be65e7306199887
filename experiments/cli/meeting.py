"""`soundfence meeting`."""

COMMANDS = ()
