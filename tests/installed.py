"""Train one installed method briefly through its command, and apply it, in the current folder.

The nox sessions that install packages run this. It needs nothing but that method.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import unbraid.shared

FIXTURES = Path(__file__).parent / "fixtures"


def photos():
    Path("data").mkdir()
    for index in range(6):
        Image.fromarray(unbraid.shared.data.Scenes(6).scene(index).image).save(f"data/{index}.png")
    return "data"


def table():
    rows = np.random.default_rng(0).normal(size=(40, 3))
    lines = [f"{'case' if i % 2 else 'control'},{a},{b},{c}" for i, (a, b, c) in enumerate(rows)]
    Path("data.csv").write_text("\n".join(["group,a,b,c", *lines]))
    return "data.csv"


def video():
    frames = unbraid.shared.data.MovingDigits.bundled().steady([1], 1, 59, 32, 0).frames[0]
    pictures = [unbraid.shared.report.to_picture(frame) for frame in frames]
    unbraid.shared.report.write_animation(Path("data.mp4"), pictures, 10)
    return "data.mp4"


METHODS = {
    "psa": (photos, [], "segment", "objects"),
    "coda": (photos, ["--pipeline", FIXTURES / "format-1/coda/pipeline"], "segment", "objects"),
    "sepclr": (table, [], "embed", "codes.csv"),
    "sta": (video, ["--image-size=12", "--latent=6"], "annotate", "motions.csv"),
}

if __name__ == "__main__":
    method = sys.argv[1]
    make, flags, verb, out = METHODS[method]
    assert not Path(unbraid.shared.__file__).is_relative_to(FIXTURES.parents[1])
    data, command = make(), Path(sys.executable).with_name(method)
    subprocess.run([command, "train", data, "--out=run", "--steps=3", *flags], check=True)
    subprocess.run([command, verb, "run", data, "--out", out], check=True)
    assert Path("run/report.html").exists()
    assert Path(out).exists()
