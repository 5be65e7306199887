"""Shoebox rooms, their impulse responses, and noise fields."""

from .noise import diffuse_noise, white_noise
from .responses import SimulatorConfig, room_impulse_responses, simulate
from .rooms import Room, measure_t60, shortest_t60

__all__ = [
    "Room",
    "SimulatorConfig",
    "diffuse_noise",
    "measure_t60",
    "room_impulse_responses",
    "shortest_t60",
    "simulate",
    "white_noise",
]
