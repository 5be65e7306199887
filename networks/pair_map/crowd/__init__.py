"""pair-map's search for everyone who talks. It shares no weights with the search for one."""

from .model import Crowd

__all__ = ["Crowd"]
