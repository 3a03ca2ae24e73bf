"""`sta` on real footage with truth: `python benchmarks/footage.py DATA [STUDY ...]`.

DATA holds `footage/`, with `weizmann`, `flies`, `mouse` and `rc_car`; and `behaviours/`, with
`mice3d` and `rats`.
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
RODENTS, TAUGHT_BOUTS, LONGEST_BOUT = {"mice3d": 20, "rats": 30}, 10, 3.0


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


def show(title: str, runs: list[sta.TrainedSTA], data: Path, **truth: object) -> None:
    """Print the mean of some runs' scores."""
    tables = [pd.DataFrame(sta.evaluate(run, data, **truth).scores).T for run in runs]
    mean = pd.concat(tables).groupby(level=0, sort=False).mean()
    print(f"\n{title}\n{mean.round(3).to_string(na_rep='')}", flush=True)


def rodents(root: Path, work: Path) -> None:
    """Unseen mice and pairs of rats, against people's labels; untaught, and taught ten bouts."""
    for name, rate in RODENTS.items():
        data, runs = root / "behaviours" / name, {"untaught": [], "taught": []}
        bouts = pd.read_csv(labels := data / "labels.csv")
        bouts = bouts[bouts.video.isin([file.name for file in (data / "train").iterdir()])]
        bouts = bouts.assign(end=np.minimum(bouts.end, bouts.start + LONGEST_BOUT))
        for seed in range(3):
            few = work / f"{name}-{seed}.csv"
            bouts.groupby("label").sample(TAUGHT_BOUTS, random_state=seed).to_csv(few, index=False)
            for kind, own in runs.items():
                taught = {"labels": str(few)} if kind == "taught" else {}
                out = work / f"{name}-{kind}-{seed}"
                own.append(sta.train(data, out, frame_rate=rate, seed=seed, **taught))
        for kind, own in runs.items():
            show(f"{name}, {kind}", own, data / "test", labels=labels)


def weizmann(root: Path, work: Path) -> None:
    """The actions of unseen people."""
    data = root / "footage/weizmann"
    settings = {"preset": "behaviour", "follow": "side", "fields": 10}
    runs = [sta.train(data, work / str(seed), seed=seed, **settings) for seed in range(3)]
    show("Weizmann", runs, data, labels=data / "labels.csv")


def flies(root: Path, work: Path) -> None:
    """Travel and the four classes, fitted on one recording and on both; and the speed."""
    data, settings = (
        root / "footage/flies",
        {"preset": "behaviour", "follow": "above", "animals": 2},
    )
    labels = fly_classes(data / "signals.csv", work / "classes.csv")
    run = sta.train(data, work / "one", fields=4, **settings)
    show("Flies, the other recording", [run], data, labels=labels, signals=data / "signals.csv")
    start = time.perf_counter()
    run.export(data / "test", work / "motions.csv")
    print(f"Following and annotating 60 s: {time.perf_counter() - start:.1f} s")
    (work / "points").mkdir()
    for file in data.glob("*.keypoints.csv"):
        shutil.copy(file, work / "points")
    both = {"fields": 4, "hold_out": 0, "split": "all"}
    run = sta.train(data, work / "both", **both, **settings)
    show("Flies, both recordings", [run], data, labels=labels, split="all")
    for social in (True, False):
        run = sta.train(work / "points", work / str(social), frame_rate=FPS, social=social, **both)
        show(f"Flies, both, keypoints, social={social}", [run], work / "points", labels=labels)


def mouse(root: Path, work: Path) -> None:
    """Travel, with the flies' settings."""
    data, settings = (
        root / "footage/mouse",
        {"preset": "behaviour", "follow": "above", "hold_out": 0},
    )
    run = sta.train(data / "video", work / "run", **settings)
    show("Mouse", [run], data / "video", signals=data / "signals.csv")


def car(root: Path, work: Path) -> None:
    """Steering, by a signed field."""
    run = sta.train(root / "footage/rc_car", work / "run", signed=True)
    show("Car", [run], root / "footage/rc_car", signals=root / "footage/rc_car/signals.csv")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (rodents, weizmann, flies, mouse, car)}
    for name in sys.argv[2:] or studies:
        with tempfile.TemporaryDirectory() as folder:
            studies[name](Path(sys.argv[1]), Path(folder))
