import shutil

import pytest

from unbraid import psa
from unbraid.shared import InputError
from unbraid.shared.data import Scenes, open_images


@pytest.mark.slow
@pytest.mark.filterwarnings("default::unbraid.shared.InputWarning")
def test_it_beats_k_means_on_real_photos(material, tmp_path):
    """Real DINOv2, at a small size: trained on 60 photos, scored on the other 97 of that part."""
    photos = open_images(material / "data/coco", "eval", split="train2017")
    (tmp_path / "photos").mkdir()
    for index in range(60):
        shutil.copy(photos.path(index), tmp_path / "photos")
    settings = {"preset": "photos-cpu", "image_size": 224, "flip": False, "steps": 150}
    model = psa.train(tmp_path / "photos", tmp_path / "run", **settings)
    scores = psa.evaluate(model, photos.subset(range(60, len(photos)))).scores
    for baseline in ("kmeans", "untrained", "grid"):
        assert scores["model"]["fg_ari"] > scores[baseline]["fg_ari"] + 0.02
        assert scores["model"]["mbo"] > scores[baseline]["mbo"] + 0.01
    losses = [row["val_loss"] for row in model.run.history() if "val_loss" in row]
    assert losses[-1] < 0.95 * losses[0]


@pytest.mark.slow
def test_pasting_improves_on_find_in_real_photos(material, tmp_path):
    model = psa.train(material / "data/coco", tmp_path, preset="photos-paste-cpu")
    scores = psa.evaluate(model, material / "data/coco").scores
    assert scores["model"]["mbo"] > scores["initialised"]["mbo"] + 0.01
    assert scores["initialised"]["mbo"] > scores["kmeans"]["mbo"] + 0.02
    assert scores["initialised"]["corloc"] > 0.55


@pytest.mark.parametrize(
    ("settings", "preset"),
    [
        ({}, "scenes-cpu"),
        ({"recipe": "additive"}, "additive"),
        ({"decoder": "joint", "image_size": 64}, "additive-conv"),
        ({"recipe": "paste"}, "photos-paste-cpu"),
        ({"backbone": "facebook/dinov2-small", "recipe": "slots"}, "photos-cpu"),
        ({"backbone": "facebook/dinov2-small", "feature_encoder": "mlp"}, "photos-cpu"),
        ({"backbone": "facebook/dinov2-small", "composites": 8}, "photos-paste-cpu"),
    ],
)
@pytest.mark.usefixtures("no_report")
def test_the_preset_follows_the_recipe_and_the_given_settings(tmp_path, settings, preset):
    assert f"preset {preset}," in psa.check(Scenes(2), tmp_path, **settings).summary[-1]


def test_a_setting_of_another_recipe_is_refused(seeds, tmp_path):
    with pytest.raises(InputError, match="--num-slots would have no effect"):
        psa.train(Scenes(2), tmp_path, decoder="additive", num_slots=3)
    with pytest.raises(InputError, match="--merge-cost does not apply"):
        psa.load(seeds / "seed-0", merge_cost=0.5)
