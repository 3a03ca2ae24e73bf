import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import adjusted_rand_score
from torch.testing import assert_close

from unbraid.shared import InputError
from unbraid.shared.metrics import segmentation_scores

labels = arrays(np.int64, (1, 4, 5), elements=st.integers(0, 3))


@given(labels, labels, arrays(bool, (1, 4, 5)))
def test_standard_scores_equal_their_definitions(truth, prediction, ignore):
    scores = [float(s) for s in segmentation_scores(truth, prediction, ignore, protocol="standard")]
    t, p = truth[~ignore], prediction[~ignore]
    objects = np.unique(t[t > 0])
    if not len(objects):
        assert np.isnan(scores).all()
        return
    iou = np.array(
        [
            [((t == o) & (p == s)).sum() / ((t == o) | (p == s)).sum() for s in range(4)]
            for o in objects
        ]
    )
    matchings = itertools.permutations(range(4), len(objects))
    best = max(iou[range(len(objects)), slots].mean() for slots in matchings)
    assert scores == pytest.approx(
        [adjusted_rand_score(t[t > 0], p[t > 0]), iou.max(1).mean(), best]
    )


def test_large_images_equal_scikit_learn():
    truth = torch.randint(5, (1, 700, 900))
    prediction = torch.where(torch.rand(truth.shape) < 0.3, 0, truth)
    score = segmentation_scores(truth, prediction, protocol="standard").fg_ari.item()
    assert score == pytest.approx(adjusted_rand_score(truth[truth > 0], prediction[truth > 0]))


def test_coda_protocol_matches_the_authors_values(material):
    reference = np.load(material / "reference/segmentation_coda.npz")
    masks = (reference[name] for name in ("truth", "prediction", "ignore"))
    for name, values in segmentation_scores(*masks, protocol="coda")._asdict().items():
        np.testing.assert_allclose(values, reference[name], atol=1e-6, err_msg=name)


@pytest.mark.parametrize("protocol", ["standard", "coda"])
def test_neither_batching_nor_the_names_of_labels_matter(protocol):
    truth = torch.stack([torch.randint(n, (9, 11)) for n in (1, 2, 7, 4)])
    prediction = torch.stack([torch.randint(n, (9, 11)) for n in (3, 9, 1, 5)])
    whole = torch.stack(segmentation_scores(truth, prediction, protocol=protocol))
    spread = 10**9 if protocol == "standard" else 1  # the authors count every label to the highest
    alone = [
        torch.stack(segmentation_scores(t[None] * spread, 4 - p[None], protocol=protocol))
        for t, p in zip(truth, prediction, strict=True)
    ]
    assert_close(whole, torch.cat(alone, 1), equal_nan=True)


def test_an_image_without_objects():
    nothing = torch.zeros(1, 4, 4, dtype=torch.uint8)
    assert all(s.isnan().all() for s in segmentation_scores(nothing, nothing, protocol="standard"))
    coda = segmentation_scores(nothing, nothing, protocol="coda")
    assert coda.fg_ari == 1
    assert coda.mbo.isnan()


def test_mistakes_are_named():
    mask = torch.zeros(1, 4, 5, dtype=torch.long)
    with pytest.raises(InputError, match="must agree"):
        segmentation_scores(mask, mask.mT, protocol="standard")
    with pytest.raises(InputError, match="integer labels"):
        segmentation_scores(mask, mask.float(), protocol="standard")
    with pytest.raises(InputError, match="protocol"):
        segmentation_scores(mask, mask, protocol="voc")


@pytest.mark.parametrize("labels", [6, 40, 300])
def test_masks_of_long_runs_equal_scikit_learn(labels):
    truth, prediction = (
        torch.randint(labels, (1, 9, n)).repeat_interleave(120 // n, 2) for n in (3, 4)
    )
    score = segmentation_scores(truth, prediction, protocol="standard").fg_ari.item()
    assert score == pytest.approx(adjusted_rand_score(truth[truth > 0], prediction[truth > 0]))
