"""Time and peak memory of whole commands as their data grows tenfold. It needs Linux.

Run by `nox -s bench -- scaling`. Each command starts with an empty cache, and trains 20 steps.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from unbraid.shared.data import MovingDigits, Scenes
from unbraid.shared.report import to_picture, write_animation


def photos(folder: Path, count: int) -> str:
    """Scenes of 256 px, as JPEG files."""
    (folder / "photos").mkdir()
    for index in range(count):
        image = Image.fromarray(Scenes(count, size=64).scene(index).image)
        image.resize((256, 256)).save(folder / f"photos/{index}.jpg")
    return "photos"


def rows(folder: Path, count: int) -> str:
    """A table of 50 features."""
    values = np.c_[np.arange(count) % 2, np.random.default_rng(0).normal(size=(count, 50))]
    header = ",".join(["group", *(f"f{column}" for column in range(50))])
    np.savetxt(folder / "table.csv", values, "%.4g", ",", header=header, comments="")
    return "table.csv"


def frames(folder: Path, count: int) -> str:
    """A video of a turning digit, at 10 frames a second."""
    turn = [*map(to_picture, MovingDigits.bundled().steady([1], 1, 17, 64, 0).frames[0])]
    write_animation(folder / "video.mp4", [turn[index % 18] for index in range(count)], 10)
    return "video.mp4"


CASES: list[tuple[str, Callable[[Path, int], str], int, list[str], str, str]] = [
    ("psa", photos, 200, ["--preset=scenes-cpu"], "segment", "objects"),
    ("sepclr", rows, 5000, ["--background=0"], "embed", "codes.csv"),
    ("sta", frames, 3600, [], "annotate", "motions.csv"),
]


def cost(folder: Path, method: str, *words: str) -> str:
    """The seconds and the peak resident memory of one command."""
    environment = os.environ | {"UNBRAID_CACHE": tempfile.mkdtemp(dir=folder)}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command, start = [sys.executable, "-m", f"unbraid.{method}", *words], time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{method} {' '.join(words)} failed")
    return f"{words[0]} {time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    for method, make, few, flags, verb, out in CASES:
        for count in (few, 10 * few):
            with tempfile.TemporaryDirectory() as name:
                data = make(Path(name), count)
                train = cost(Path(name), method, "train", data, "--out=run", "--steps=20", *flags)
                apply = cost(Path(name), method, verb, "run", data, "--out", out)
            print(f"{method}, {count} {make.__name__}: {train}; {apply}", flush=True)
