"""`retouch` changes one object, and nothing else."""

import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from unbraid import coda
from unbraid.coda.cli import main
from unbraid.coda.layers._denoiser import Known
from unbraid.coda.pretrained.pipeline import Pipeline
from unbraid.coda.retouching import plan_retouch
from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import Scenes, open_images
from unbraid.shared.discovery import Objects
from unbraid.shared.errors import Limits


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


def test_a_dim_grey_photo_is_not_brightened(model, tmp_path):
    photo = twins()[..., 0] // 3
    Image.fromarray(photo).save(tmp_path / "dim.png")
    result = model.retouch(tmp_path / "dim.png", remove=[(20, 20)])
    assert (~result.region).any()
    assert np.array_equal(np.array(result.picture)[~result.region, 0], photo[~result.region])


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
            noise,
            condition,
            condition,
            steps=20,
            guidance=1,
            known=Known(latents, free, strength * free),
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


def test_a_hole_is_redrawn_and_a_new_object_only_blended_in(model, monkeypatch):
    seen, sample = [], model.decoder.denoiser.sample
    monkeypatch.setattr(
        model.decoder.denoiser, "sample", lambda *a, **k: seen.append(k["known"]) or sample(*a, **k)
    )
    swap = {"remove": [(20, 20)], "other": twins(), "bring": [(60, 20)]}
    model.retouch(twins(), **swap)
    model.retouch(twins(), **swap, strength=0.5)
    middles = [known.strength[0, 0, 4, [2, 6]].tolist() for known in seen]
    np.testing.assert_allclose(middles, [[0.9, 0.3], [0.5, 0.5]], rtol=1e-6)


def test_each_cell_is_drawn_for_its_own_share_of_the_schedule(pipeline, model):
    denoiser, noise, latents = Pipeline(pipeline).denoiser(), *torch.randn(2, 1, 4, 8, 8)
    condition = model.model.condition(torch.randn(1, 4, 24))
    known = Known(latents, torch.ones(1, 1, 8, 8), torch.tensor([0.05] * 4 + [1] * 4)[None])
    drawn = denoiser.sample(noise, condition, condition, steps=20, guidance=1, known=known)
    light, heavy = (drawn - latents).chunk(2, -1)
    assert light.norm() < 0.2 * heavy.norm()


@pytest.fixture(scope="module")
def cropped_model(pipeline, colour_dinov2, tmp_path_factory):
    settings = {"backbone": colour_dinov2, "image_size": 112, "crop": True, "grouping": "learned"}
    settings |= {"pipeline": pipeline, "steps": 1, "batch_size": 2, "outline": False}
    return coda.train(Scenes(4), tmp_path_factory.mktemp("run"), preset="scenes-cpu", **settings)


def test_weights_that_saw_centre_squares_get_a_photo_in_its_own_proportions(cropped_model):
    model, photo = cropped_model, twins()[:40]
    assert model.view(torch.from_numpy(photo).movedim(-1, 0)).shape == (3, 112, 224)
    assert model.drawn_size(photo.shape[:2]) == (16, 32)
    assert model.drawn_size((100, 800)) == (8, 64)
    assert model.segment([photo])[0].labels.shape == photo.shape[:2]
    assert model.retouch(photo, remove=[(20, 20)]).picture.size == (80, 40)
    assert model.edit(photo).edited.size == (256, 128)


def test_on_features_an_object_in_two_slots_is_taken_whole_and_its_neighbour_stays(
    cropped_model, monkeypatch
):
    photo, labels = np.full((112, 224, 3), 90, np.uint8), torch.zeros(8, 16).long()
    photo[28:84, 28:112], photo[28:84, 112:196] = (250, 20, 20), (20, 20, 250)
    labels[2:6, 2:5], labels[2:6, 5:8], labels[2:6, 8:14] = 1, 2, 3
    masks = torch.nn.functional.one_hot(labels, 4).movedim(-1, 0).float()
    monkeypatch.setattr(cropped_model, "find", lambda _: Objects(masks, torch.zeros(4, 24)))
    plan = plan_retouch(cropped_model, photo, [(40, 50)], (), None, (), Limits())
    assert (plan.weight[28:84, 28:112] == 1).all()
    assert not plan.weight[:, 130:].any()
    assert plan.keep.nonzero()[:, 0].tolist() == [0, 3]
    hole = (plan.weight == 1).astype("u1")
    assert np.array_equal(plan.sketch, cv2.inpaint(photo, hole, 3, cv2.INPAINT_NS))


@pytest.mark.slow
def test_the_real_vae_leaves_no_seam(pipeline, material, tmp_path):
    """At the least strength the U-Net does nothing, so the region should come back as sketched."""
    from diffusers import AutoencoderKL

    shutil.copytree(pipeline, tmp_path / "pipeline", ignore=shutil.ignore_patterns("vae"))
    AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").save_pretrained(
        tmp_path / "pipeline/vae"
    )
    settings = {"pipeline": str(tmp_path / "pipeline"), "output_size": 64, "crop": True}
    run = coda.train(
        Scenes(2), tmp_path / "run", preset="photos-cpu", steps=1, batch_size=2, **settings
    )
    model = coda.load(run.run.path, sampling_steps=500)
    model.config = model.config.replace(output_size=192)
    images = open_images(material / "data/coco", "eval")
    for index in (3, 40):
        truth = images.truth(index).instances.numpy()
        own = truth == np.bincount(truth[truth > 0]).argmax()
        y, x = divmod(
            int(cv2.distanceTransform(own.view("u1"), cv2.DIST_L2, 3).argmax()), own.shape[1]
        )
        photo = images.pixels(index)
        plan = plan_retouch(model, photo, [(x, y)], (), None, (), Limits())
        result = model.retouch(photo, tmp_path / f"{index}.png", remove=[(x, y)], strength=0.001)
        drawn, hole = np.array(result.picture), plan.weight == 1
        assert np.array_equal(drawn[~result.region], plan.photo[~result.region])
        assert hole[own].mean() > 0.9
        error = (drawn.astype(float) - plan.sketch)[hole]
        assert np.abs(error).mean() < 6
        assert np.abs(error.mean(0)).max() < 2
