"""The recipe that learns slots from pasted objects."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from unbraid import psa
from unbraid.psa.cli import main
from unbraid.psa.recipes.paste._composites import MOST_LABELS, Composites, PseudoLabels
from unbraid.psa.recipes.paste._training import grouping_loss
from unbraid.shared.data import Scenes
from unbraid.shared.encoders import Backbone


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture
def tiny(tiny_dinov2):
    return ["--backbone", tiny_dinov2, "--image-size", 112]


@pytest.mark.usefixtures("no_report")
def test_the_slots_of_find_are_a_run_before_its_first_step(photo_folder, tiny_dinov2, tmp_path):
    settings = {"backbone": tiny_dinov2, "image_size": 112}
    model = psa.train(
        photo_folder, tmp_path / "run", preset="photos-paste-cpu", steps=2, hold_out=0, **settings
    )
    start = model.initialised().segment(photo_folder)
    for ours, theirs in zip(psa.find(photo_folder, slots=True, **settings), start, strict=True):
        assert (ours.labels == theirs.labels).float().mean() > 0.98


@pytest.mark.filterwarnings("ignore:These are the images")
def test_the_head_learns_and_takes_corrected_photos(photo_folder, tiny, tmp_path):
    assert (
        run("find", photo_folder / "trip", "--out", tmp_path / "few", *tiny, "--min-score=0.1") == 0
    )
    flags = [*tiny, "--labelled", tmp_path / "few/objects/coco.json", "--composites", 12]
    flags += ["--steps", 40, "--log-every", 5, "--decoder-width", 8, "--num-slots", 5]
    assert run("train", photo_folder, "--out", tmp_path / "run", *flags) == 0
    model = psa.load(tmp_path / "run")
    losses = [row["grouping"] for row in model.run.history() if "grouping" in row]
    assert losses[-1] < 0.8 * losses[0]
    assert model.config.warmup_steps == 4
    assert (
        run("segment", tmp_path / "run", photo_folder, "--out", tmp_path / "out", "--judge=1") == 0
    )
    assert run("eval", tmp_path / "run", tmp_path / "out/objects/coco.json") == 0
    assert psa.evaluate(model, tmp_path / "out/instances.json").scores["model"]["mbo"] == 1
    assert run("eval", tmp_path / "run", tmp_path / "out/instances.json", "--masks=decoder") == 0


@pytest.mark.usefixtures("no_report")
def test_a_longer_run_keeps_the_warm_up_that_it_began_with(tmp_path):
    small = {"batch_size": 2, "decoder_width": 8, "image_size": 16}
    assert psa.train(Scenes(4), tmp_path, steps=10, **small).config.warmup_steps == 1
    assert psa.train(Scenes(4), tmp_path, steps=20, **small).config.warmup_steps == 1


def test_composites_are_labelled_where_they_were_pasted():
    host = PseudoLabels(np.zeros((56, 56, 3), np.uint8), np.zeros((56, 56), np.uint8), [])
    pictures = Composites([host], [np.full((20, 10, 4), 255, np.uint8)], 5, seed=0)
    for index in range(5):
        photo, labels = pictures.compose(index)
        assert np.array_equal(photo[..., 0] > 100, labels > 0)
        assert 2 <= len(np.unique(labels)) - 1 <= 8
        assert labels.max() < MOST_LABELS


def test_the_grouping_loss_is_a_weighted_cross_entropy():
    cells, labels = torch.randn(1, 30, 5), torch.tensor([0] * 25 + [2] * 5)
    means = torch.stack([cells[0, :25].mean(0), cells[0, 25:].mean(0)])
    logits = -torch.cdist(cells[0], means).square() / 2 / 0.1
    wanted = functional.cross_entropy(logits, labels // 2, torch.tensor([25, 5]) ** -0.5)
    shares = functional.one_hot(labels, 4).float()[None]
    assert grouping_loss(cells, shares).item() == pytest.approx(wanted.item(), rel=1e-4)


def test_the_attention_channel_is_the_class_tokens(tiny_dinov2):
    from transformers import AutoModel

    backbone, image = Backbone(tiny_dinov2, ["attention"]), torch.rand(1, 3, 56, 56)
    vit = AutoModel.from_pretrained(tiny_dinov2, attn_implementation="eager")
    heads = vit((image - backbone.mean) / backbone.std, output_attentions=True).attentions[-1]
    wanted = functional.normalize(heads[0, :, 0, 1:], 1, 1).mean(0).log()
    torch.testing.assert_close(backbone(image).flatten(), wanted, atol=1e-4, rtol=0)
