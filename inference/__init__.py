"""Models at work on people's recordings. Nothing here imports Lightning or W&B."""

from .answers import Found, Window
from .fence import Fence, FenceStream
from .localizer import Localizer

__all__ = ["Fence", "FenceStream", "Found", "Localizer", "Window"]
