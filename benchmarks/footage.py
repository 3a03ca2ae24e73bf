"""`sta` on real footage with truth: `python benchmarks/footage.py DATA [STUDY ...]`.

DATA holds `footage/`, with `weizmann`, `flies`, `mouse` and `rc_car`; and `behaviours/`, with
`kinect`, `mice3d` and `rats`. The studies are the functions that `STUDIES` lists.
"""

import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid import sta
from unbraid.shared import InputWarning
from unbraid.sta.data.clips import Clip
from unbraid.sta.data.labels import read_labels
from unbraid.sta.recipes.behaviour.features import pairs_of, seen_pieces
from unbraid.sta.recipes.behaviour.labelling import UNKNOWN, with_other
from unbraid.sta.recipes.behaviour.teaching import forest
from unbraid.sta.tools.comparison import compare_annotations

FPS = 25  # of the flies
FRAME_RATES = {"kinect": 15, "mice3d": 20, "rats": 30}
DRAWS = 3
TAUGHT_BOUTS = 10
LONGEST_BOUT = 3.0  # seconds of a taught bout
FOREST = {"trees": 60, "pairs_of_a_tree": 3000}  # larger than the one in a run's report
NULL_COMPARISONS = 200
PLANTED = (1 / 3, 1)  # the time that is added to a treated recording, as a share of its length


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


def discovery(root: Path, work: Path) -> None:
    """Untaught behaviours of unseen people, mice and pairs of rats, against people's labels."""
    for name, rate in FRAME_RATES.items():
        data = root / "behaviours" / name
        settings = {"frame_rate": rate, "fields": 10 if name == "kinect" else 8}
        runs = [sta.train(data, work / f"{name}{n}", seed=n, **settings) for n in range(DRAWS)]
        show(f"{name}, untaught", runs, data / "test", labels=data / "labels.csv")


def forest_accuracy(run: sta.TrainedBehaviour, data: Path, taught: Path, seed: int) -> float:
    """The accuracy on the labelled test frames of a forest that gets the run's labels alone."""
    features = run.behaviours.features

    def read(part: str, path: Path) -> tuple[np.ndarray, np.ndarray, list[int], list[str]]:
        tracks = run.read(data / part)
        labels = read_labels(path, tracks.clocks)
        pieces = seen_pieces(map(Clip.whole, tracks.tracks))
        values = np.concatenate([forest.forest_features(features, piece) for piece in pieces])
        codes = {id(track): labels.of_track(track, tracks.fps) for track in tracks.tracks}
        truth = np.concatenate([codes[id(piece.source)][pairs_of(piece)] for piece in pieces])
        return values, truth, [piece.pairs for piece in pieces], labels.names

    values, truth, _, names = read("train", taught)
    trees = forest.fit_forest(values, truth, len(names), with_other(names)[1], seed, **FOREST)
    values, truth, lengths, _ = read("test", data / "labels.csv")
    votes = forest.smoothed_votes(trees.probabilities(values), lengths, run.fps)
    return float(np.mean((votes.argmax(1) == truth)[truth != UNKNOWN]))


def teach(data: Path, work: Path, few: bool) -> None:
    """Teach ten short bouts of each label, or else all, and score on unseen animals."""
    bouts = pd.read_csv(data / "labels.csv")
    bouts = bouts[bouts.video.isin([file.name for file in (data / "train").iterdir()])]
    tables = []
    for seed in range(DRAWS):
        taught = bouts
        if few:
            taught = bouts.groupby("label").sample(TAUGHT_BOUTS, random_state=seed)
            taught = taught.assign(end=np.minimum(taught.end, taught.start + LONGEST_BOUT))
        out = work / f"{data.name}-{'few' if few else 'all'}-{seed}"
        labels = out.with_suffix(".csv")
        taught.to_csv(labels, index=False)
        run = sta.train(data, out, labels=labels, frame_rate=FRAME_RATES[data.name], seed=seed)
        scores = sta.evaluate(run, data / "test", labels=data / "labels.csv").scores
        scores["forest"] = {"frame_accuracy": forest_accuracy(run, data, labels, seed)}
        tables.append(pd.DataFrame(scores).T)
    mean = pd.concat(tables).groupby(level=0, sort=False).mean()
    title = f"{data.name}, taught {'ten bouts of each label' if few else 'all labels'}"
    print(f"\n{title}\n{mean.round(3).to_string(na_rep='')}", flush=True)


def teaching(root: Path, work: Path) -> None:
    """Taught behaviours beside a random forest."""
    for name in FRAME_RATES:
        for few in (True, False):
            teach(root / "behaviours" / name, work, few)


def random_groups(design: str, videos: list[str], random: np.random.Generator) -> pd.DataFrame:
    """Put recordings into `control` and `treated` by lot. Kinect's are named person_take."""
    table = pd.DataFrame({"video": videos})
    units = table.video
    if design != "pairs of rats":
        units = table.video.str.extract(r"(s\d+)_")[0]
        table["cage" if design == "cage mates" else "subject"] = units
    if design == "paired":
        treated = table.groupby("subject").video.transform(lambda two: random.permutation(2))
    else:
        treated = units.isin(random.permutation(units.unique())[: units.nunique() // 2])
    return table.assign(group=np.where(treated, "treated", "control"))


def plant(data: Path, groups: pd.DataFrame, label: str, more: float, out: Path) -> Path:
    """Copy the recordings. Those that are treated then go on to repeat their bouts of `label`."""
    bouts = pd.read_csv(data / "labels.csv").query("label == @label")
    rate = FRAME_RATES[data.name]
    for video, group in zip(groups.video, groups.group, strict=True):
        poses = pd.read_hdf(data / video)
        if group == "treated":
            own = bouts[bouts.video == Path(video).name]
            again = pd.concat(
                poses[round(b.start * rate) : round(b.end * rate)] for b in own.itertuples()
            )
            added = np.resize(np.arange(len(again)), round(more * len(poses)))
            poses = pd.concat([poses, again.iloc[added]], ignore_index=True)
        (out / video).parent.mkdir(parents=True, exist_ok=True)
        poses.to_hdf(out / video, key="df_with_missing", format="table")
    return out


def comparisons(root: Path, work: Path) -> None:
    """How often groups that are drawn by lot have a finding; and whether a planted change has."""
    cases = {
        "independent": ("kinect", "waveHands"),
        "paired": ("kinect", "waveHands"),
        "cage mates": ("kinect", "waveHands"),  # a person's two takes stand for two animals
        "pairs of rats": ("rats", "aggression"),
    }
    table = work / "groups.csv"
    for design, (name, label) in cases.items():
        data = root / "behaviours" / name
        settings = {"labels": data / "labels.csv", "frame_rate": FRAME_RATES[name]}
        run = sta.train(data, work / f"{name}-all-0", **settings)
        annotations = run.annotate(data)
        videos = sorted({annotation.video for annotation in annotations})
        random = np.random.default_rng(0)
        found = []
        for _ in range(NULL_COMPARISONS):
            random_groups(design, videos, random).to_csv(table, index=False)
            found.append(bool(compare_annotations(annotations, table).findings))
        groups = random_groups(design, videos, random)
        groups.to_csv(table, index=False)
        print(f"\n{design}: {np.mean(found):.1%} of {len(found)} null comparisons have a finding.")
        for more in PLANTED:
            planted = plant(data, groups, label, more, work / f"{design} {more:.2f}")
            result = sta.compare(run, planted, table, work / design, bin_minutes=0.5)
            print(f"With {more:.0%} more time, all {label}: {result.verdict()}", flush=True)


def weizmann(root: Path, work: Path) -> None:
    """The actions of unseen people."""
    data = root / "footage/weizmann"
    settings = {"preset": "behaviour", "follow": "side", "fields": 10}
    runs = [sta.train(data, work / str(seed), seed=seed, **settings) for seed in range(3)]
    show("Weizmann", runs, data, labels=data / "labels.csv")


def flies(root: Path, work: Path) -> None:
    """Travel and the four classes, fitted on one recording and on both; and the speed."""
    data = root / "footage/flies"
    settings = {"preset": "behaviour", "follow": "above", "animals": 2}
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
    data = root / "footage/mouse"
    settings = {"preset": "behaviour", "follow": "above", "hold_out": 0}
    run = sta.train(data / "video", work / "run", **settings)
    show("Mouse", [run], data / "video", signals=data / "signals.csv")


def car(root: Path, work: Path) -> None:
    """Steering, by a signed field."""
    run = sta.train(root / "footage/rc_car", work / "run", signed=True)
    show("Car", [run], root / "footage/rc_car", signals=root / "footage/rc_car/signals.csv")


STUDIES = (discovery, teaching, comparisons, weizmann, flies, mouse, car)

if __name__ == "__main__":
    warnings.simplefilter("ignore", InputWarning)
    studies = {study.__name__: study for study in STUDIES}
    for name in sys.argv[2:] or studies:
        with tempfile.TemporaryDirectory() as folder:
            studies[name](Path(sys.argv[1]), Path(folder))
