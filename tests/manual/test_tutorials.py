"""The tutorials' commands, as they are written, on real files or without those on drawn ones."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

from unbraid.shared.data import Scenes, open_images
from unbraid.shared.report import write_animation

pytestmark = pytest.mark.slow
GROUPS = {"walk": "travelling", "run": "travelling", "wave1": "staying", "wave2": "staying"}
DOCS = Path(__file__).parents[2] / "docs"


def person(number, action):
    """Frames of a stick figure from the side, who crosses the picture or waves."""
    pace = {"walk": 2.2, "run": 4.0}.get(action, 0) * (1 + number / 30)
    ground = np.random.default_rng(number).integers(150, 170, (144, 180, 3), np.uint8)
    for frame in range(int(140 / pace) if pace else 60):
        picture, x = Image.fromarray(ground), 20 + pace * frame if pace else 60 + 6 * number
        draw, swing = ImageDraw.Draw(picture), np.sin(frame * (0.3 + pace / 10) + number)
        stride, lift = (4 * pace * swing, 0) if pace else (5, 22 * (1 + swing))
        hands = [(x + 16, 88 - lift), (x - 16, 88 - lift * (action == "wave2"))]
        draw.line([(x - stride, 125), (x, 92), (x + stride, 125)], "navy", 7)
        draw.line([hands[0], (x, 68), hands[1]], "maroon", 5)
        draw.line([(x, 58), (x, 92)], "maroon", 12)
        draw.circle((x, 52), 7, "black")
        yield picture


def draw_samples(data):
    """Files with the names and the kinds of the sample data's."""
    for folder in ("coco_unlabelled", "cohorts/hcv", "footage/weizmann/all"):
        (data / folder).mkdir(parents=True)
    for index in range(12):
        photo = Image.fromarray(Scenes(12, size=256).scene(index).image)
        photo.save(data / f"coco_unlabelled/{index}.jpg", quality=95)
    random, kinds = np.random.default_rng(0), np.repeat(range(4), [300, 25, 25, 25])
    values = random.normal(20, 1, (len(kinds), 10)) + 8 * np.eye(4, 10, -1)[kinds]
    table = pd.DataFrame(values.round(2)).add_prefix("value")
    table["Category"] = np.array(["0=Blood Donor", "1=Hepatitis", "2=Fibrosis", "3=Cirrhosis"])[
        kinds
    ]
    table["Age"], table["Sex"] = random.integers(20, 70, 375), random.choice(["f", "m"], 375)
    table.to_csv(data / "cohorts/hcv/hcvdat0.csv", index=False)
    for number, action in itertools.product(range(1, 10), GROUPS):
        film = data / f"footage/weizmann/all/p{number}_{action}.mp4"
        write_animation(film, list(person(number, action)), 25)


@pytest.fixture(scope="module")
def material(tmp_path_factory):
    if given := os.environ.get("UNBRAID_TEST_DATA"):
        return Path(given)
    draw_samples((folder := tmp_path_factory.mktemp("samples")) / "data")
    return folder


def follow(name, folder):
    """Run the page's commands, and check that each output that it speaks of is there."""
    page = (DOCS / f"tutorials/{name}.md").read_text("utf-8")
    places = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S))
    subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": places}, check=True
    )
    named = re.findall(r"`([\w/.-]+\.(?:html|csv|xlsx|json|mp4))`", page)
    assert [name for name in named if not any(folder.rglob(name))] == []


def test_photos_become_a_labelled_set(tmp_path, material):
    (tmp_path / "photos").mkdir()
    for number, file in enumerate(sorted((material / "data/coco_unlabelled").iterdir())[:12]):
        shutil.copy(file, tmp_path / "photos" / (file.name if number else "first.jpg"))
    follow("photos", tmp_path)
    labelled = open_images(tmp_path / "measured/objects/coco.json")
    assert sum(int(labelled.truth(index).instances.max()) for index in range(12)) > 12


def test_a_cohort_becomes_subtypes(tmp_path, material):
    shutil.copy(material / "data/cohorts/hcv/hcvdat0.csv", tmp_path)
    follow("cohort", tmp_path)
    patients = pd.read_excel(tmp_path / "subtypes.xlsx")
    assert patients["subtype"].nunique() == 3
    assert patients["severity"].median() > 2


def test_footage_becomes_a_comparison(tmp_path, material):
    (tmp_path / "videos").mkdir()
    files = (material / "data/footage/weizmann").glob("*/*.mp4")
    rows = [(f, GROUPS[action]) for f in sorted(files) if (action := f.stem[3:]) in GROUPS]
    for file, _ in rows:
        shutil.copy(file, tmp_path / "videos")
    lines = ["video,group", *(f"{file.name},{group}" for file, group in rows)]
    (tmp_path / "groups.csv").write_text("\n".join(lines))
    follow("footage", tmp_path)
    assert pd.read_csv(tmp_path / "comparison/tests.csv")["corrected_p"].min() < 0.05
