"""Plumbing with no acoustics in it: errors, files, tables, progress and devices."""
