"""Models at work on people's recordings. Nothing here imports Lightning or W&B."""

from .fence import Fence, FenceStream
from .localizer import Found, Localizer, Window

__all__ = ["Fence", "FenceStream", "Found", "Localizer", "Window"]
