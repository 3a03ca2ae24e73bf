"""What a user waits for: features, `find`, a large photo, and a command's start.

It needs the sample data in `UNBRAID_TEST_DATA`.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measure import choose
from PIL import Image

DATA = Path(os.environ.get("UNBRAID_TEST_DATA", "missing"), "data")
FIXTURES = Path(__file__).parents[1] / "tests/fixtures/format-1"

_PREPARE = """
import sys, time, torch
from unbraid import psa
from unbraid.shared.data import Resize, open_images
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.training import pick_precision
cpu, view, (data, out, run) = torch.device("cpu"), Resize(336, 336), sys.argv[1:]
"""
_FEATURES = """
cache = FeatureCache.of("facebook/dinov2-small", cpu, ("queries", "keys", "tokens"))
{}
start = time.perf_counter()
cache.fill(open_images(data), [view])
"""
_LOWER = "cache.match_precision(None, pick_precision('auto', cpu))"
_BACKBONE = """
start = time.perf_counter()
cache, images = FeatureCache.of(psa.PRESETS["photos-paste-cpu"].backbone, cpu), open_images(data)
for index in range(len(images)):
    cache.compute(images.pixels(index), view)
"""
_FIND = "find = psa.find; start = time.perf_counter(); find(data, out, device='cpu')"
_SEGMENT = """
model = psa.load(run, device="cpu")
model.export(out + ".jpg", out)
start = time.perf_counter()
model.export(data, out)
"""
_TRAIN = "start = time.perf_counter(); psa.train(data, run, preset='{}', steps=2, max_images=12)"


def seconds(code: str, data: Path, work: Path, *, run: str = "run") -> float:
    """From `start` to the end of `code`, in a new process with an empty cache."""
    shutil.rmtree(work / "cache/features", ignore_errors=True)
    shutil.rmtree(work / "out", ignore_errors=True)
    environment = os.environ | {"UNBRAID_CACHE": str(work / "cache")}
    script = f"{_PREPARE}{code}\nprint(time.perf_counter() - start)"
    command = [sys.executable, "-c", script, data, work / "out", work / run]
    done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    return float(done.stdout.split()[-1])


def show(title: str, times: dict[str, float]) -> None:
    """Each time, and how many times that the first is."""
    print(f"\n{title}")
    for name, own in times.items():
        print(f"  {name:<44}{own:8.2f} s {next(iter(times.values())) / own:6.2f}x", flush=True)


def photos(work: Path, count: int = 200) -> Path:
    """A folder of COCO's photos."""
    (folder := work / f"photos-{count}").mkdir(exist_ok=True)
    for file in sorted(DATA.glob("coco/*2017/*.jpg"))[:count]:
        shutil.copy(file, folder)
    return folder


def features(work: Path) -> None:
    """The cache's entries for 200 photos."""
    folder = photos(work)
    times = {"fp32": seconds(_FEATURES.format(""), folder, work)}
    show("Features", times | {"auto": seconds(_FEATURES.format(_LOWER), folder, work)})


def find(work: Path) -> None:
    """200 photos with all exports. Both sides load the backbone."""
    rows = {"the float32 backbone alone": _BACKBONE, "psa find": _FIND}
    seconds(_FIND, photos(work, 1), work)  # it compiles the kernels
    show("Find", {name: seconds(code, photos(work), work) for name, code in rows.items()})


def large(work: Path) -> None:
    """One photo of 24 megapixels, after a small one has warmed the model up."""
    folder, rows = photos(work, 12), {}
    first = Image.open(min(folder.iterdir())).convert("RGB")
    first.save(work / "out.jpg")
    grain = np.random.default_rng(0).integers(-3, 4, (4000, 6000, 1), np.int16)
    pixels = (np.asarray(first.resize((6000, 4000))) + grain).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(photo := work / "large.jpg", quality=90)
    seconds(_TRAIN.format("photos-cpu"), folder, work)
    seconds(_TRAIN.format("photos-paste-cpu"), folder, work, run="outlined")
    rows["a run of photos-cpu"] = seconds(_SEGMENT, photo, work)
    rows["a run with outlines"] = seconds(_SEGMENT, photo, work, run="outlined")
    show("Segmenting 24 megapixels", rows)


def start(work: Path) -> None:
    """Whole commands on tiny inputs, in turns."""
    pd.DataFrame(np.eye(3), columns=["f0", "f1", "f2"]).to_csv(work / "rows.csv", index=False)
    np.save(work / "clips.npy", np.zeros((2, 4, 8, 8, 3), np.uint8))
    commands = {
        "import torch": ["-c", "import torch"],
        "sepclr embed": [
            "-m",
            "unbraid.sepclr",
            "embed",
            FIXTURES / "sepclr",
            work / "rows.csv",
            "--out",
            work / "codes.csv",
        ],
        "sta annotate": [
            "-m",
            "unbraid.sta",
            "annotate",
            FIXTURES / "sta",
            work / "clips.npy",
            "--out",
            work / "motions.csv",
        ],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(6):
        for name, words in commands.items():
            began = time.perf_counter()
            subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
            times[name].append(time.perf_counter() - began)
    show("Whole commands", {name: statistics.median(own[1:]) for name, own in times.items()})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (features, find, large, start)}
    with tempfile.TemporaryDirectory() as place:
        for chosen in choose(__doc__, list(parts))[0]:
            parts[chosen](Path(place))
