import cv2
import numpy as np
import pytest
from PIL import Image

from unbraid.shared.report import write_animation

FPS = 20


def walk(plan, start=(60, 60, 0.3)):
    """Poses (x, y, heading, wing) from bouts of (kind, frames)."""
    poses = [(*start, 0)]
    for kind, frames in plan:
        for frame in range(frames):
            x, y, heading, _ = poses[-1]
            speed, turn = {"walk": (2.2, 0.05), "left": (2.2, -0.05)}.get(kind, (0, 0))
            wing = 0.6 + 0.4 * np.sin(1.3 * frame) if kind == "wave" else 0
            middle = heading + turn / 2
            poses.append(
                (x + speed * np.cos(middle), y + speed * np.sin(middle), heading + turn, wing)
            )
    return np.array(poses)


def film(path, animals, colour=(235, 235, 235), ground=(30, 30, 30), size=(200, 160)):
    """An MP4 of oval animals with a wing, over a textured ground."""
    texture = cv2.blur(np.random.default_rng(0).uniform(-20, 20, (*size[::-1], 1)), (5, 5))
    frames = []
    for poses in zip(*animals, strict=True):
        frame = (texture[..., None] + ground).clip(0, 255).astype(np.uint8)
        for x, y, heading, wing in poses:
            centre = round(16 * x), round(16 * y)
            cv2.ellipse(frame, centre, (176, 72), np.degrees(heading), 0, 360, colour, -1, 16, 4)
            tip = centre + 16 * 18 * wing * np.array([np.cos(heading - 1.6), np.sin(heading - 1.6)])
            cv2.line(frame, centre, tuple(int(v) for v in tip), colour, 2, 16, 4)
        frames.append(Image.fromarray(frame))
    write_animation(path, frames, FPS)
    return path


@pytest.fixture
def few_pairs(monkeypatch):
    """Fits the linear start, and scores the likelihood, on as little as simple footage needs."""
    monkeypatch.setattr("unbraid.sta.recipes.linear._model._LINEAR_PAIRS", 1200)
    monkeypatch.setattr("unbraid.sta.evaluation._scores._LIKELIHOOD_CLIPS", 4)


@pytest.fixture(scope="session")
def arena():
    """Ways to make footage of animals whose paths are known."""
    return type("Arena", (), {"walk": walk, "film": film, "fps": FPS})
