"""Models at work on people's recordings. Nothing here imports Lightning or W&B."""

from .answers import Found, Window
from .fence import Fence, FenceStream
from .localizer import Localizer
from .meeting import Meeting, Participant, separate_meeting
from .meeting_network import ByPlace

__all__ = [
    "ByPlace",
    "Fence",
    "FenceStream",
    "Found",
    "Localizer",
    "Meeting",
    "Participant",
    "Window",
    "separate_meeting",
]
