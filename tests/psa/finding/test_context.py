"""What the whole photo says about its objects: which are faint, and what they leave unexplained."""

import numpy as np
import pytest

from unbraid.psa.finding import Pyramid
from unbraid.psa.finding._clutter import clutter
from unbraid.psa.finding._faintness import doubt_the_faint
from unbraid.shared.discovery import Instance

Y, X = np.mgrid[:128, :256]
DISCS = [np.hypot(Y - 30, X - x) < 12 for x in (11, 70, 130, 190)]
OBJECTS = [Instance.of(disc, score=0.8) for disc in DISCS]


def photo(contrasts):
    noise = np.random.default_rng(0).normal(0, 1, Y.shape)
    return 200 + noise - np.tensordot(contrasts, DISCS, 1)


def scores(pixels):
    doubted = doubt_the_faint(OBJECTS, Pyramid(pixels[..., None]))
    return [each.score for each in sorted(doubted, key=lambda each: each.left)]


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (40, 1100)])
def test_only_what_is_faint_beside_the_others_is_doubted(gain, offset):
    assert scores(gain * photo([15, 15, 15, 15]) + offset) == pytest.approx([0.8] * 4)
    *strong, faint = scores(gain * photo([150, 120, 150, 15]) + offset)
    assert strong == pytest.approx([0.8] * 3)
    assert 0.3 < faint < 0.5


def test_clutter_is_structure_that_no_object_accounts_for():
    plain = photo([150] * 4)
    striped = plain - 150 * ((Y > 64) & (X // 8 % 2 == 0))
    assert clutter(OBJECTS, Pyramid(plain[..., None])) < 0.01
    assert clutter(OBJECTS, Pyramid(striped[..., None])) > 0.15
