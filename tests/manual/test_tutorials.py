"""The tutorials' commands, as they are written, on real files."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from unbraid.shared.data import open_images

pytestmark = pytest.mark.slow
DOCS = Path(__file__).parents[2] / "docs"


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
    labelled = open_images(tmp_path / "labelled/objects/coco.json")
    assert sum(int(labelled.truth(index).instances.max()) for index in range(12)) > 12


def test_a_cohort_becomes_subtypes(tmp_path, material):
    shutil.copy(material / "data/cohorts/hcv/hcvdat0.csv", tmp_path)
    follow("cohort", tmp_path)
    patients = pd.read_excel(tmp_path / "subtypes.xlsx")
    assert patients["subtype"].nunique() == 3
    assert patients["severity"].median() > 2


def test_footage_becomes_a_comparison(tmp_path, material):
    (tmp_path / "videos").mkdir()
    groups = {"walk": "travelling", "run": "travelling", "wave1": "staying", "wave2": "staying"}
    files = (material / "data/footage/weizmann").glob("*/*.mp4")
    rows = [(f, groups[action]) for f in sorted(files) if (action := f.stem[3:]) in groups]
    for file, _ in rows:
        shutil.copy(file, tmp_path / "videos")
    lines = ["video,group", *(f"{file.name},{group}" for file, group in rows)]
    (tmp_path / "groups.csv").write_text("\n".join(lines))
    follow("footage", tmp_path)
    assert pd.read_csv(tmp_path / "comparison/tests.csv")["corrected_p"].min() < 0.05
