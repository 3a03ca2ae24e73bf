"""Training, sampling and scoring beside what the authors' code gives for the same inputs."""

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch.testing import assert_close

from unbraid import coda
from unbraid.coda.losses import Batch, Draws
from unbraid.shared.data import BilinearResize, cropped, open_images
from unbraid.shared.discovery.scoring._evaluate import _framed
from unbraid.shared.metrics import segmentation_scores


@pytest.fixture(scope="module")
def known(material, tmp_path_factory):
    from transformers import Dinov2Config, Dinov2Model

    folder, backbone = material / "reference/coda_training", tmp_path_factory.mktemp("backbone")
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    Dinov2Model(config).save_pretrained(backbone)
    places = {"pipeline": str(folder / "pipeline"), "backbone": str(backbone)}
    trained = coda.load(folder / "checkpoint", device="cpu", **places)
    trained.model.denoiser = trained.decoder.denoiser
    return trained, {n: torch.from_numpy(a) for n, a in np.load(folder / "coda_step.npz").items()}


@pytest.mark.parametrize("case", ["plain", "dropped"])
def test_the_loss_and_its_gradients(known, case):
    trained, values = known
    config = trained.config.replace(contrastive_weight=0.05, contrastive_warmup=0)
    draws = Draws(*(values[f"{case}/{name}"] for name in Draws._fields))
    trained.model.zero_grad()
    batch = Batch(values["features"], values["moments"])
    loss = coda.Objective(trained.model, config)(batch, 0, draws).total
    loss.backward()
    assert_close(loss, values[f"{case}/loss"].mean())
    for name, tensor in trained.model.named_parameters():
        if tensor.requires_grad:
            assert_close(tensor.grad, values[f"{case}/grad/{name}"], atol=1e-7, rtol=1e-3)


def test_guided_samples(known):
    trained, values = known
    model, slots = trained.model, values["sample/slots"]
    sides = model.condition(slots), model.condition(slots, torch.zeros(2, 5, dtype=torch.bool))
    latents = model.denoiser.sample(values["sample/noise"], *sides, steps=20, guidance=2)
    assert_close(latents, values["sample/latents"], atol=1e-3, rtol=1e-4)
    pictures = trained.decoder.autoencoder.decode(latents)
    assert_close(pictures, values["sample/pictures"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("suffix", ["", "_class"])
def test_the_protocols_scores(material, suffix):
    values = np.load(material / "reference/coda_training/coda_protocol.npz")
    masks = values["classes" if suffix else "truth"], values["prediction"], values["ignore"]
    for name, found in segmentation_scores(*masks, protocol="coda")._asdict().items():
        np.testing.assert_allclose(found, values[name + suffix], atol=1e-5, err_msg=name)


def test_the_protocols_frames(material):
    values = np.load(material / "reference/coda_training/coda_protocol.npz")
    images, view = open_images(material / "data/coco", "eval"), BilinearResize(512, 512, crop=True)
    for row, name in enumerate(values["names"]):
        index = next(i for i in range(len(images)) if images.name(i).endswith(name))
        truth, pixels = images.truth(index), images.pixels(index)
        ignore = _framed(truth.ignore, "coda").numpy()
        assert np.array_equal(ignore, values["ignore"][row] > 0)
        ours, theirs = (
            _framed(truth.instances, "coda").numpy()[~ignore],
            values["truth"][row][~ignore],
        )
        assert adjusted_rand_score(ours, theirs) == 1
        assert np.array_equal(ours == 0, theirs == 0)
        for key, own in (("train_pixels", view), ("eval_pixels", cropped(view))):
            wanted = torch.from_numpy(values[key][row]).float()
            assert_close(255 * own(pixels)[:, ::8, ::8], wanted, atol=1.01, rtol=0)
