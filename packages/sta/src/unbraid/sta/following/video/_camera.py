"""Telling a moving camera from a subject that moves over a still ground."""

import cv2
import numpy as np

from unbraid.sta.following.video._ground import Ground, Picture

_SIDE = 48  # frames are shrunk to this, which averages away a sensor's noise
_TILE = 6  # pixels of that
_LIGHT = 9  # pixels; a change that is smoother than this is one of the light
_LEAST_CHANGE = 6  # grey levels
_MOST_TILES = 0.5  # a few subjects touch up to a third of the tiles, and a moving camera 0.7


def camera_moves(ground: Ground) -> bool:
    """Whether the scene's edges are elsewhere from frame to frame, across much of the picture."""
    still = _detail(ground.picture)
    shares = []
    for sample in ground.samples:
        changed = np.abs(_detail(sample) - still) > _LEAST_CHANGE
        tiles = changed.reshape(_SIDE // _TILE, _TILE, _SIDE // _TILE, _TILE).sum((1, 3))
        shares.append((tiles >= _TILE).mean())  # an edge crosses a tile, where noise is a speck
    return bool(np.median(shares) > _MOST_TILES)


def _detail(picture: Picture) -> Picture:
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
    small = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    return np.asarray(small - cv2.blur(small, (_LIGHT, _LIGHT)))
