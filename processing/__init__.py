"""Signal processing that needs no training."""
