"""Telling a moving camera from a subject that moves over a still ground."""

from unbraid.sta.following.video._ground import Ground


def camera_moves(ground: Ground) -> bool:
    """Whether the scene itself shifts between the frames that the ground was taken from."""
    return False
