"""`sta` on real footage with truth: `python benchmarks/footage.py FOOTAGE [STUDY ...]`.

FOOTAGE holds `weizmann/`, `flies/`, `mouse/` and `rc_car/`.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid import sta

FPS = 25


def fly_classes(signals: Path, out: Path) -> Path:
    """Four classes by rule: a wing out over 40°, left or right; else walking; else still."""
    parts = []
    for _, fly in pd.read_csv(signals).groupby(["video", "animal"]):
        wings = fly[["wing_left", "wing_right"]].rolling(5, 1, center=True).median()
        speed = np.hypot(fly.forward, fly.sideways).rolling(5, 1, center=True).mean()
        slow = np.where(speed > 0.3, "walking", "still")
        label = np.where(wings.max(axis=1) > 40, wings.fillna(0).idxmax(axis=1), slow)
        parts.append(fly.assign(start=fly.seconds, end=fly.seconds + 1 / FPS, label=label))
    pd.concat(parts)[["video", "animal", "start", "end", "label"]].to_csv(out, index=False)
    return out


def show(title: str, run: sta.TrainedSTA, data: Path, **truth: object) -> None:
    """Print a run's scores."""
    table = sta.evaluate(run, data, **truth).table()
    print(f"\n{title}\n{pd.DataFrame(table.rows, columns=table.header).to_string(index=False)}")


def weizmann(root: Path, work: Path) -> None:
    """The actions of unseen people."""
    data, settings = root / "weizmann", {"preset": "behaviour", "follow": "side", "fields": 10}
    for seed in range(3):
        run = sta.train(data, work / str(seed), seed=seed, **settings)
        show(f"Weizmann, seed {seed}", run, data, labels=data / "labels.csv")


def flies(root: Path, work: Path) -> None:
    """Travel and the four classes, fitted on one recording and on both; and the speed."""
    data, settings = root / "flies", {"preset": "behaviour", "follow": "above", "animals": 2}
    labels = fly_classes(data / "signals.csv", work / "classes.csv")
    run = sta.train(data, work / "one", fields=4, **settings)
    show("Flies, the other recording", run, data, labels=labels, signals=data / "signals.csv")
    start = time.perf_counter()
    run.export(data / "test", work / "motions.csv")
    print(f"Following and annotating 60 s: {time.perf_counter() - start:.1f} s")
    (work / "points").mkdir()
    for file in data.glob("*.keypoints.csv"):
        shutil.copy(file, work / "points")
    both = {"fields": 4, "hold_out": 0, "split": "all"}
    run = sta.train(data, work / "both", **both, **settings)
    show("Flies, both recordings", run, data, labels=labels, split="all")
    run = sta.train(work / "points", work / "keypoints", frame_rate=FPS, **both)
    show("Flies, both, from keypoints", run, work / "points", labels=labels)


def mouse(root: Path, work: Path) -> None:
    """Travel, with the flies' settings."""
    data, settings = root / "mouse", {"preset": "behaviour", "follow": "above", "hold_out": 0}
    run = sta.train(data / "video", work / "run", **settings)
    show("Mouse", run, data / "video", signals=data / "signals.csv")


def car(root: Path, work: Path) -> None:
    """Steering, by a signed field."""
    run = sta.train(root / "rc_car", work / "run", signed=True)
    show("Car", run, root / "rc_car", signals=root / "rc_car/signals.csv")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (weizmann, flies, mouse, car)}
    for name in sys.argv[2:] or studies:
        with tempfile.TemporaryDirectory() as folder:
            studies[name](Path(sys.argv[1]), Path(folder))
