"""Read images and their labels from data sets. One module a format."""

from .item import Box, Item
from .options import SourceOptions
from .recognise import open_source

__all__ = ["Box", "Item", "SourceOptions", "open_source"]
