import colorsys
import itertools

import h5py
import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.metrics import balanced_accuracy_score

from unbraid.shared import InputError
from unbraid.shared.data import FactorGrid, MovingDigits
from unbraid.shared.metrics import match_spikes, speed_correlation

DIGITS = MovingDigits.bundled()


@pytest.mark.parametrize("moves", [(1, 0, 0), (0, 1.2, 0), (0, 0, 0.8), (0.9, 1, 1.1)])
def test_digits_move_as_scipy_and_colorsys_say(moves):
    frames = DIGITS.render(torch.tensor([3]), torch.tensor(moves).float().expand(1, 8, 3), 28)[0]
    for step, frame in enumerate(frames):
        growth, turn, hue = step * np.array(moves)
        cos, sin = np.cos(np.radians(20 * turn)), np.sin(np.radians(20 * turn))
        back = np.array([[cos, sin], [-sin, cos]]) / (1 + 0.1 * growth)
        ink = DIGITS.images[3].numpy() / 255
        ink = ndimage.affine_transform(ink, back, 13.5 - back @ [13.5, 13.5], order=3)
        colour = np.array(colorsys.hsv_to_rgb(20 * hue / 360, 1, 1))
        wanted = colour[:, None, None] * ink.clip(0, 1)
        assert np.abs(frame.numpy() - wanted).sum() < 0.08 * wanted.sum()  # the filters differ


def test_spikes_are_markov_and_never_all_off():
    clips = DIGITS.draw(4000, 4, 4, seed=0)
    spikes = clips.spikes.numpy()
    assert spikes.any(-1).all()
    assert spikes[:, 0].mean() == pytest.approx(0.1 / (1 - 0.9**3), abs=0.01)
    beside_another = spikes[:, 1:, 0] == 1  # there, rejecting all-off draws changes nothing
    before, after = spikes[:, :-1, 1][beside_another], spikes[:, 1:, 1][beside_another]
    assert after[before == 1].mean() == pytest.approx(0.9, abs=0.03)
    assert after[before == 0].mean() == pytest.approx(0.1, abs=0.02)
    assert (clips.speeds - 1).abs().mean() == pytest.approx(0.1, abs=0.005)
    assert torch.equal(clips.frames, DIGITS.draw(4000, 4, 4, seed=0).frames)


def test_held_out_digits_are_other_digits():
    used, held_out = DIGITS.split(0.1)
    assert len(held_out) == 180
    assert torch.equal(torch.cat([used.images, held_out.images]), DIGITS.images)


def write_grid(path, drop=0):
    """Shuffled images whose first six pixels spell their place in the grid."""
    cells = np.array(list(itertools.product(*map(range, (3, 4, 5, 4, 2, 2)))))
    cells = np.random.default_rng(0).permutation(cells)[drop:]
    images = np.zeros((len(cells), 6, 6, 3), np.uint8)
    images[:, 0, :, 0] = cells
    with h5py.File(path, "w") as file:
        file["images"], file["labels"] = images, cells * 0.1 - 0.2
    return path


def test_walks_on_a_grid_match_their_spikes(tmp_path):
    grid = FactorGrid(write_grid(tmp_path / "grid.h5"), 6)
    assert grid.motions == ("floor_hue", "wall_hue", "object_hue", "scale")
    seen = []
    for part in grid.split(0.25):
        frames, spikes, _ = part.draw(200, 6, 6, seed=0)
        cells = (frames[:, :, 0, 0] * 255).round()
        walked = cells.diff(dim=1)
        assert torch.equal(walked[..., :3] % torch.tensor([3, 4, 5]), spikes[..., :3])
        assert torch.equal(walked[..., 3], spikes[..., 3])
        assert not walked[..., 4:].any()
        seen.append({tuple(still) for still in cells[:, 0, 4:].tolist()})
    assert [len(seen[0]), len(seen[1]), len(seen[0] | seen[1])] == [3, 1, 4]


def test_a_grid_with_holes_or_an_unknown_factor_is_refused(tmp_path):
    with pytest.raises(InputError, match="lacks some combinations"):
        FactorGrid(write_grid(tmp_path / "holes.h5", drop=1), 6)
    with pytest.raises(InputError, match="floor_hue, wall_hue"):
        FactorGrid(write_grid(tmp_path / "grid.h5"), 6, ["size"])


def test_spike_accuracy_is_scikit_learns_under_the_best_matching():
    rng = np.random.default_rng(0)
    truth = rng.random((500, 3)) < (0.1, 0.4, 0.7)
    spikes = np.c_[rng.random(500) < 0.5, truth[:, ::-1]] ^ (rng.random((500, 4)) < 0.1)
    accuracy, field = match_spikes(truth, spikes)
    assert field.tolist() == [3, 2, 1]
    wanted = [balanced_accuracy_score(truth[:, m], spikes[:, f]) for m, f in enumerate(field)]
    assert accuracy == pytest.approx(wanted)
    few = match_spikes(truth, truth[:, 1:2])
    assert (few.accuracy.tolist(), few.field.tolist()) == ([0.5, 1, 0.5], [-1, 0, -1])
    assert match_spikes(truth, np.ones((500, 3))).accuracy.tolist() == [0.5] * 3


def test_speeds_count_only_where_the_motion_is_on():
    assert speed_correlation([1, 2, 3, 9], [2, 4, 6, 0], [1, 1, 1, 0]) == pytest.approx(1)
    assert speed_correlation([1, 2, 3], [1, 1, 1], [1, 1, 1]) == 0
    assert np.isnan(speed_correlation([1, 1, 1], [1, 2, 3], [1, 1, 1]))
