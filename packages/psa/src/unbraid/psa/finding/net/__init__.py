"""The U-Net that outlines objects: its input, its layers, and what it is trained on."""

from unbraid.psa.finding.net._input import Exposure, Samples, net_input
from unbraid.psa.finding.net._layers import CELL, OFFSETS, STRIDE, WEIGHTS, Maps, ObjectNet
from unbraid.psa.finding.net._learning import (
    Example,
    augment,
    depth_map,
    make_example,
    map_losses,
    scene_example,
    stack,
)

__all__ = [
    "CELL",
    "OFFSETS",
    "STRIDE",
    "WEIGHTS",
    "Example",
    "Exposure",
    "Maps",
    "ObjectNet",
    "Samples",
    "augment",
    "depth_map",
    "make_example",
    "map_losses",
    "net_input",
    "scene_example",
    "stack",
]
