"""What only stored runs of version 0.3 use. tests/integration opens and trains such a run."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from unbraid import psa
from unbraid.psa.recipes.objects.format_3._proposals import _distinct
from unbraid.shared import InputError
from unbraid.shared.discovery import Instance

FIXTURES = Path(__file__).parents[3] / "fixtures/format-3"


@pytest.mark.parametrize(("radius", "radii"), [(10, [10]), (3, [3, 20])])
def test_a_glow_is_no_second_object_but_a_disc_with_a_spot_is_one(radius, radii):
    def disc(radius, score):
        return Instance.of(cv2.circle(np.zeros((50, 50)), (25, 25), radius, 1, -1) > 0, score=score)

    kept = _distinct([], [disc(20, 0.7), disc(radius, 0.9)], np.zeros((0, 2)), np.zeros((0, 2)))
    assert [len(one.mask) // 2 for one in kept] == radii


def test_a_stored_run_keeps_its_sharing_and_its_slots_files(tmp_path, monkeypatch):
    run = shutil.copytree(FIXTURES / "psa-objects", tmp_path / "run")
    record = json.loads((run / "config.json").read_text())
    record["settings"]["sharing"] = "nearest"
    (run / "config.json").write_text(json.dumps(record))
    monkeypatch.chdir(FIXTURES)
    packed = psa.load(psa.pack(run, tmp_path / "packed"), backbone="vit")
    assert (packed.config.recipe, packed.run.record["sharing"]) == ("head", "nearest")
    with np.load("inputs.npz") as arrays:
        out = packed.export(arrays["images"][:2], tmp_path / "out", judge=0)
    assert len(np.load(out / "slots.npy")) == 2


def test_no_new_run_can_be_of_this_recipe(photo_folder, tmp_path):
    with pytest.raises(InputError, match=r"only for runs of 0\.3"):
        psa.train(photo_folder, tmp_path / "run", preset="objects", recipe="head")
