"""Peak memory of `psa` as a folder grows tenfold, and of `sta` on a minute and an hour of video.

Run with `uv run python benchmarks/memory.py`, on Linux.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from unbraid.shared.data import MovingDigits, Scenes
from unbraid.shared.report import to_picture, write_animation

COUNTS, MINUTES = (200, 2000), (1, 60)


def peak_megabytes(folder: Path, method: str, *words: str) -> float:
    """The peak resident memory of one command, run in `folder` with a cache of its own."""
    environment = os.environ | {"UNBRAID_CACHE": str(folder / "cache")}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-m", f"unbraid.{method}", *words]
    process = subprocess.Popen(command, cwd=folder, env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{method} {' '.join(words)} failed")
    return usage.ru_maxrss / 1024


def photos() -> None:
    """Print a line per size of folder."""
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as name:
            folder, scenes = Path(name), Scenes(count, size=256)
            (folder / "photos").mkdir()
            for index in range(count):
                Image.fromarray(scenes.scene(index).image).save(folder / f"photos/{index}.jpg")
            flags = ("--preset", "scenes-cpu", "--steps", "130")
            train = peak_megabytes(folder, "psa", "train", "photos", "--out", "run", *flags)
            segment = peak_megabytes(folder, "psa", "segment", "run", "photos", "--out", "objects")
            print(f"{count} photos: train {train:.0f} MB, segment {segment:.0f} MB")


def videos() -> None:
    """Print a line per length of video."""
    frames = [
        to_picture(frame) for frame in MovingDigits.bundled().steady([1], 1, 17, 64, 0).frames[0]
    ]
    for minutes in MINUTES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_animation(folder / "a.mp4", [frames[i % 18] for i in range(600 * minutes)], 10)
            train = peak_megabytes(folder, "sta", "train", "a.mp4", "--out", "run", "--steps", "50")
            annotate = peak_megabytes(folder, "sta", "annotate", "run", "a.mp4", "--out", "a.csv")
            print(f"{minutes} min of video: train {train:.0f} MB, annotate {annotate:.0f} MB")


if __name__ == "__main__":
    photos()
    videos()
