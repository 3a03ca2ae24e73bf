"""Peak memory of `psa train` and `psa segment` as a folder of photos grows tenfold.

Run with `uv run python benchmarks/memory.py`, on Linux.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from unbraid.shared.data import Scenes

COUNTS = (200, 2000)


def peak_megabytes(folder: Path, *words: str) -> float:
    """The peak resident memory of one `psa` command, run in `folder` with a cache of its own."""
    environment = os.environ | {"UNBRAID_CACHE": str(folder / "cache")}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-m", "unbraid.psa", *words]
    process = subprocess.Popen(command, cwd=folder, env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"psa {' '.join(words)} failed")
    return usage.ru_maxrss / 1024


def main() -> None:
    """Print a line per size of folder."""
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as name:
            folder, scenes = Path(name), Scenes(count, size=256)
            (folder / "photos").mkdir()
            for index in range(count):
                Image.fromarray(scenes.scene(index).image).save(folder / f"photos/{index}.jpg")
            flags = ("--preset", "scenes-cpu", "--steps", "130")
            train = peak_megabytes(folder, "train", "photos", "--out", "run", *flags)
            segment = peak_megabytes(folder, "segment", "run", "photos", "--out", "objects")
            print(f"{count} photos: train {train:.0f} MB, segment {segment:.0f} MB")


if __name__ == "__main__":
    main()
