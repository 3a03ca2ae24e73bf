"""Finding the objects in a photo, with no training.

A small U-Net (`net`), pretrained on generated scenes (`scenes`), reads the photo at several
scales. Where its objects do not explain the photo, they are pooled with the segments of slots.
"""

from unbraid.psa.finding._appearance import appearance_vectors
from unbraid.psa.finding._finder import Finder, lazy_slots
from unbraid.psa.finding._pyramid import Box, Pyramid
from unbraid.psa.finding._scales import scales_for
from unbraid.psa.finding.net import ObjectNet

__all__ = [
    "Box",
    "Finder",
    "ObjectNet",
    "Pyramid",
    "appearance_vectors",
    "lazy_slots",
    "scales_for",
]
