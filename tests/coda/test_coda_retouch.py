"""`retouch` changes one object, and nothing else."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from unbraid import coda
from unbraid.coda.cli import main
from unbraid.coda.layers._denoiser import Known
from unbraid.coda.pretrained.pipeline import Pipeline
from unbraid.coda.tools.retouching import plan_retouch
from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import Scenes
from unbraid.shared.discovery import Objects
from unbraid.shared.errors import Limits

pytestmark = pytest.mark.xdist_group("retouch")


def twins():
    """Two red squares on a grey ground that is not square."""
    photo = np.full((48, 80, 3), 90, np.uint8)
    photo[12:36, 8:32] = photo[12:36, 48:72] = (250, 20, 20)
    return photo


@pytest.fixture(scope="module")
def model(pipeline, tmp_path_factory):
    return coda.train(
        Scenes(4), tmp_path_factory.mktemp("run"), pipeline=pipeline, steps=1, batch_size=2
    )


@pytest.mark.parametrize("slots", ["shared", "split"])
def test_an_object_is_chosen_whole_and_alone(model, monkeypatch, slots):
    labels = torch.from_numpy(twins()[..., 0] == 250).long()
    if slots == "split":
        labels[24:] *= 2
    masks = torch.nn.functional.one_hot(labels, 4).movedim(-1, 0).float()
    monkeypatch.setattr(model, "find", lambda _: Objects(masks, torch.zeros(4, 24)))
    plan = plan_retouch(model, twins(), [(20, 15)], (), None, (), Limits())
    assert (plan.weight[12:36, 8:32] == 1).all()
    assert not plan.weight[:, 40:].any()
    assert (plan.sketch[:, :40] == 90).all()
    assert plan.keep.nonzero().tolist() == [[0]]


def test_the_rest_of_the_photo_is_identical(model, tmp_path):
    photo = np.clip(twins() + np.random.default_rng(0).integers(-3, 4, (48, 80, 3)), 0, 255).astype(
        "u1"
    )
    for changes in ({"remove": [(20, 20)]}, {"other": twins()[:, :40], "bring": ["20,20"]}):
        result = model.retouch(photo, tmp_path / "a.png", **changes)
        written = np.array(Image.open(tmp_path / "a.png"))
        assert written.shape == photo.shape
        assert np.array_equal(written[~result.region], photo[~result.region])
        assert (written != photo).any()
    with pytest.warns(InputWarning, match="JPEG changes every pixel"):
        model.retouch(photo, tmp_path / "a.jpg", remove=[(20, 20)])
    with pytest.raises(InputError, match="Choose objects"):
        model.retouch(photo)


def test_latents_outside_the_region_come_back_and_a_whole_redraw_forgets_the_rest(pipeline, model):
    denoiser, noise, latents = Pipeline(pipeline).denoiser(), *torch.randn(2, 1, 4, 8, 8)
    condition, free = model.model.condition(torch.randn(1, 4, 24)), torch.zeros(1, 1, 8, 8)
    free[..., :4] = 1
    drawn = [
        denoiser.sample(
            noise, condition, condition, steps=20, guidance=1, known=Known(latents, free, strength)
        )
        for strength in (0.05, 1)
    ]
    assert all(torch.equal(one[..., 4:], latents[..., 4:]) for one in drawn)
    assert (drawn[0] - latents).norm() < 0.2 * (drawn[1] - latents).norm()


def test_a_folder_with_a_table_of_edits(model, tmp_path, capsys):
    Image.fromarray(twins()).save(tmp_path / "a.png")
    rows = [
        {"image": "a.png", "remove": "20,20 60,20"},
        {"image": "a.png", "other": "a.png", "bring": "20,20"},
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "e.csv", index=False)
    words = [
        "retouch",
        model.run.path,
        tmp_path,
        "--edits",
        tmp_path / "e.csv",
        "--out",
        tmp_path / "out",
    ]
    assert main(list(map(str, words))) == 0
    first, _ = pd.read_csv(tmp_path / "out/edits.csv")["file"]
    alone = model.retouch(tmp_path / "a.png", remove=[(20, 20), (60, 20)])
    assert np.array_equal(Image.open(tmp_path / "out/images" / first), alone.picture)
    assert np.array_equal(Image.open(tmp_path / "out/regions" / first), alone.region)
    pd.DataFrame([*rows, {"image": "b.png", "remove": "1"}]).to_csv(tmp_path / "e.csv", index=False)
    assert main(list(map(str, words))) == 2
    assert "row 3" in capsys.readouterr().err
