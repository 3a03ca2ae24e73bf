"""The inputs that `verbs.py` times. Each function fills a folder, at a `scale` of 1 or 10."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from unbraid.shared.data import MovingDigits, Scenes
from unbraid.shared.report import to_picture, write_animation

DATA = Path(os.environ.get("UNBRAID_TEST_DATA", "missing"), "data").resolve()


def _copy(files: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for file in files:
        shutil.copyfile(file, folder / file.name)


def photos(folder: Path, scale: int) -> None:
    """Seven everyday photos, which need slots."""
    _copy(sorted((DATA / "coco_unlabelled").glob("*.jpg"))[: 7 * scale], folder / "photos")


def micrographs(folder: Path, scale: int) -> None:
    """Five fields of 512 px with 64 spots each, their masks, and those of five to teach."""
    random = np.random.default_rng(0)
    y, x = np.mgrid[:512, :512]
    cell = y // 64 * 8 + x // 64
    for name in ("photos", "masks"):
        (folder / name).mkdir()
    for number in range(5 * scale):
        centre_y, centre_x, radius = random.uniform((24, 24, 8), (40, 40, 16), (64, 3)).T
        inside = np.hypot(y % 64 - centre_y[cell], x % 64 - centre_x[cell]) < radius[cell]
        pixels = random.normal(40 + 120 * inside, 12).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"photos/{number}.png")
        Image.fromarray(((cell + 1) * inside).astype(np.uint8)).save(folder / f"masks/{number}.png")
    _copy([folder / f"masks/{number}.png" for number in range(5)], folder / "taught")


def scenes(folder: Path, scale: int) -> None:
    """200 generated scenes of 32 px with their masks, and one of them as a picture."""
    drawn = Scenes(200 * scale)
    drawn.save(folder / "scenes.npz")
    Image.fromarray(drawn.scene(0).image).save(folder / "scene.png")


def table(folder: Path, scale: int) -> None:
    """2,000 people with 50 features. Half are patients, of three kinds."""
    random = np.random.default_rng(0)
    count = 2000 * scale
    is_patient = np.arange(count) % 2 == 1
    marks = random.normal(size=(3, 50))[random.integers(3, size=count)]
    values = random.normal(size=(count, 50)) + is_patient[:, None] * marks
    cohort = pd.DataFrame(values.round(3)).add_prefix("f")
    cohort.assign(group=np.where(is_patient, "patient", "control")).to_csv(
        folder / "cohort.csv", index_label="id"
    )


def tiles(folder: Path, scale: int) -> None:
    """Photos of 16 sound tiles and 16 flawed ones."""
    files = sorted((DATA / "more_cohorts/tiles").glob("*/*.*"))
    sound = [file for file in files if file.parent.name == "normal"]
    flawed = [file for file in files if file.parent.name != "normal"]
    _copy(sound[: 16 * scale], folder / "tiles/normal")
    _copy(flawed[: 16 * scale], folder / "tiles/flawed")


def poses(folder: Path, scale: int) -> None:
    """Eight recordings of a mouse's keypoints, 80 s each, in two groups and with labels."""
    source = DATA / "behaviours/openfield"
    files = sorted(source.glob("*/*.h5"))
    bouts = pd.read_csv(source / "labels.csv")
    random = np.random.default_rng(0)
    names = [f"m{number}.h5" for number in range(8 * scale)]
    (folder / "poses").mkdir()
    labels = []
    for number, name in enumerate(names):
        file = files[number % len(files)]
        points = pd.read_hdf(file)
        is_place = points.columns.get_level_values(-1) != "likelihood"
        points += random.normal(0, 0.1, points.shape) * is_place
        points.to_hdf(folder / "poses" / name, key="df_with_missing", format="table")
        labels.append(bouts[bouts.video == file.name].assign(video=name))
    pd.concat(labels).to_csv(folder / "labels.csv", index=False)
    groups = pd.DataFrame({"video": names, "group": np.resize(list("aabb"), len(names))})
    groups.to_csv(folder / "groups.csv", index=False)


def video(folder: Path, scale: int) -> None:
    """Three minutes of a turning digit at 128 px, at 10 frames a second."""
    turn = [*map(to_picture, MovingDigits.bundled().steady([1], 1, 17, 128, 0).frames[0])]
    frames = [turn[index % len(turn)] for index in range(1800 * scale)]
    write_animation(folder / "video.mp4", frames, 10)
