"""The decoders on frozen codes."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from unbraid import sepclr
from unbraid.sepclr.cli import main
from unbraid.sepclr.decoder import ImageDecoder
from unbraid.shared.errors import InputError


def cohort():
    """Two subtypes, that raise f0 or a skewed f1. Twelve more columns are nobody's concern."""
    random = np.random.default_rng(0)
    values = random.normal(size=(400, 14))
    values[200:300, 0] += 6
    values[300:, 1] += 6
    values[:, 0], values[:, 1] = 100 + 10 * values[:, 0], np.exp(values[:, 1] / 2)
    table = pd.DataFrame(values).add_prefix("f")
    groups = np.repeat(["control", "ill"], 200)
    return table.assign(id=[f"p{n}" for n in range(400)], group=groups)


@pytest.mark.usefixtures("second_device")
def test_a_table_loses_its_subtype_in_the_users_units_and_keeps_the_rest(tmp_path):
    table = cohort()
    model = sepclr.train(table, tmp_path / "run", steps=3, salient_dim=2, score=False)
    with pytest.raises(InputError, match="no controls"):
        sepclr.counterfactual(model, table[200:].drop(columns="group"))
    found = sepclr.counterfactual(model, table, tmp_path / "out", swap="p399")
    np.testing.assert_allclose(found.original, table.iloc[200:, :14], rtol=1e-6)
    assert found.removed["f0"][:100].median() == pytest.approx(100, abs=4)
    assert found.removed["f1"][100:].median() == pytest.approx(1, abs=0.3)
    assert found.swapped["f1"][:100].median() > 6
    assert found.removed["f9"].corr(found.original["f9"]) > 0.9
    assert found.patients["severity_removed"].median() < 1 < 3 < found.patients["severity"].median()
    saved = pd.read_csv(tmp_path / "out/removed.csv", index_col="id")
    np.testing.assert_allclose(saved, found.removed, rtol=1e-6)
    new = sepclr.counterfactual(model, table[200:210].drop(columns="group"))
    pd.testing.assert_frame_equal(new.removed, found.removed[:10])


def test_images_lose_their_mark(tmp_path):
    random = np.random.default_rng(0)
    clean = np.broadcast_to(random.uniform(0.2, 0.5, (200, 1, 1, 3)), (200, 10, 10, 3))
    images, labels = clean.copy(), np.arange(200) % 2
    for image, (y, x) in zip(images[1::2], random.integers(1, 6, (100, 2)), strict=True):
        image[y : y + 3, x : x + 3] += 0.4
    np.savez(data := tmp_path / "data.npz", images=(255 * images).astype(np.uint8), labels=labels)
    small = {"image_size": 10, "widths": (8, 8), "strides": (2, 2), "batch_size": 16}
    sepclr.train(data, tmp_path / "run", preset="photos-cpu", steps=30, score=False, **small)
    words = ["counterfactual", tmp_path / "run", data, "--out", tmp_path / "out", "--steps", 200]
    assert main([*map(str, words), "--count", "20"]) == 0
    files = sorted((tmp_path / "out/removed").iterdir())
    removed = np.stack([np.array(Image.open(file)) / 255 for file in files])
    marks = (images - clean)[1:41:2] > 0
    assert abs(removed - clean[1:41:2])[marks].mean() < 0.1
    assert abs(removed - clean[1:41:2])[~marks].mean() < 0.03


def test_the_decoder_of_images_passes_a_gradient_check_in_float64():
    decoder = ImageDecoder(3).double()
    torch.nn.init.normal_(decoder.out.weight)
    torch.nn.init.normal_(decoder.steer.weight, std=0.1)
    images = torch.rand(1, 3, 4, 4, dtype=torch.float64, requires_grad=True)
    codes = torch.randn(1, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(decoder, (images, codes), fast_mode=True)
