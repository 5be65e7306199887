"""Scenes and their renderer; shoebox rooms, their impulse responses, and noise fields."""

from .clocks import Recorder
from .measured import MeasuredResponses
from .measures import measure_t60
from .microphones import Microphones
from .noise import diffuse_noise, white_noise
from .propagation import ImageMethod, Propagation
from .renderer import SceneBatch, render
from .responses import SimulatorConfig, room_impulse_responses, simulate
from .rooms import Room, shortest_t60
from .scene import RoomNoise, Scene, SensorNoise
from .shoebox import Shoebox
from .sources import Level, Source, Trajectory

__all__ = [
    "ImageMethod",
    "Level",
    "MeasuredResponses",
    "Microphones",
    "Propagation",
    "Recorder",
    "Room",
    "RoomNoise",
    "Scene",
    "SceneBatch",
    "SensorNoise",
    "Shoebox",
    "SimulatorConfig",
    "Source",
    "Trajectory",
    "diffuse_noise",
    "measure_t60",
    "render",
    "room_impulse_responses",
    "shortest_t60",
    "simulate",
    "white_noise",
]
