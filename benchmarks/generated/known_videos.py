"""How well `sta train` and `sta annotate` find known motions and pauses in MP4 files.

Run `python benchmarks/generated/known_videos.py digits` (or `slides`, or `orbit`). Further
arguments go to `sta train`.
"""

import colorsys
import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from unbraid.shared.data import MovingDigits
from unbraid.shared.metrics import match_spikes
from unbraid.shared.report import to_picture, write_animation
from unbraid.sta.cli import main as sta

FPS = 10
DIGITS = MovingDigits.bundled()
Video = tuple[list[Image.Image], NDArray[np.float64]]


def script(rng: np.random.Generator, pairs: int) -> NDArray[np.float64]:
    """Bouts of 0.5 to 1.5 s. A quarter are pauses, and some of the rest have two motions."""
    spikes = []
    while len(spikes) < pairs:
        on = np.zeros(3)
        on[rng.choice(3, rng.choice(3, p=(0.25, 0.55, 0.2)), replace=False)] = 1
        spikes += [on] * rng.integers(5, 16)
    return np.array(spikes[:pairs])


def digit(rng: np.random.Generator, number: int) -> Video:
    """3 s of one digit, which starts at any angle and hue, and grows, turns and changes hue."""
    spikes = script(rng, 30)
    spikes[spikes[:, 0].cumsum() > 10, 0] = 0  # it would outgrow the frame
    moves = torch.tensor(np.r_[[[-2, *rng.uniform(0, 18, 2)]], spikes]).float()
    return [
        to_picture(f) for f in DIGITS.render(torch.tensor([number]), moves[None], 64)[0, 1:]
    ], spikes


def orbit(rng: np.random.Generator, _number: int) -> Video:
    """A minute of an arrowhead that spins about its own centre, changes hue, and orbits."""
    spikes = script(rng, 600)
    frames = []
    for spin, hue, place in np.r_[[rng.uniform(0, 120, 3)], spikes].cumsum(0):
        corners = (
            70
            * np.array([1, -0.7 + 0.65j, -0.3, -0.7 - 0.65j])
            * np.exp(1j * np.radians(15 * spin))
        )
        corners += 128 + 128j + 45 * np.exp(1j * np.radians(12 * place))
        colour = tuple(int(255 * value) for value in colorsys.hsv_to_rgb(hue / 24 % 1, 0.9, 1))
        frame = Image.new("RGB", (256, 256), (20, 20, 30))
        ImageDraw.Draw(frame).polygon([(c.real, c.imag) for c in corners], colour)
        frames.append(frame.resize((96, 96), Image.Resampling.LANCZOS))
    return frames, spikes


def slides(rng: np.random.Generator, _number: int) -> Video:
    """3 s of a small plain disc or square, which slides right, sinks and dims."""
    spikes = script(rng, 30)
    frames = []
    round_ = rng.random() < 0.5
    spikes[spikes.cumsum(0) > 20] = 0  # it would leave the frame, or vanish
    for x, y, dim in np.r_[[rng.uniform(0, 5, 3)], spikes].cumsum(0):
        frame = Image.new("RGB", (512, 512), (16, 16, 16))
        left = 40 + 14 * x
        top = 40 + 14 * y
        draw = getattr(ImageDraw.Draw(frame), "ellipse" if round_ else "rectangle")
        draw((left, top, left + 80, top + 80), (round(250 - 7 * dim),) * 3)
        frames.append(frame.resize((64, 64), Image.Resampling.BOX))
    return frames, spikes


SCENES = {
    "slides": (slides, 60, 20, ("slide", "sink", "dim")),
    "digits": (digit, 100, 40, DIGITS.motions),
    "orbit": (orbit, 3, 2, ("spin", "hue", "orbit")),
}


def score(folder: Path, scene: str, *flags: str) -> dict[str, float]:
    """Balanced accuracy per motion on new videos, and the share of paused pairs with a field on."""
    draw, trained_on, scored_on, motions = SCENES[scene]
    rng = np.random.default_rng(2026)
    truth = {}
    for number in range(trained_on + scored_on):
        frames, spikes = draw(rng, 1000 + number)
        part = "train" if number < trained_on else "test"
        write_animation(folder / part / f"{number}.mp4", frames, FPS)
        truth[f"{number}.mp4"] = spikes
    run = str(folder / "run")
    table = folder / "motions.csv"
    if sta(["train", str(folder / "train"), "--out", run, "--fields", "3", *flags]) or sta(
        ["annotate", run, str(folder / "test"), "--out", str(table)]
    ):
        raise RuntimeError("sta failed")
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    probability = np.array([float(row["probability"] or "nan") for row in rows]).reshape(-1, 3)
    found = probability > 0.5
    true = np.array([truth[row["video"]][round(float(row["seconds"]) * FPS)] for row in rows[::3]])
    scores = dict(zip(motions, match_spikes(true, found).accuracy.tolist(), strict=True))
    scores["without an answer"] = float(np.isnan(probability).mean())
    return scores | {"active in pauses": float(found[~true.any(1)].any(1).mean())}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print({key: round(value, 3) for key, value in score(Path(name), *sys.argv[1:]).items()})
