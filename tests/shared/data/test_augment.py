import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torchvision.transforms.v2 import functional

from unbraid.shared.data import FeatureAugment, ImageAugment, TableAugment, VolumeAugment
from unbraid.shared.data._augment import _rotation

STILL = [
    (ImageAugment(), (3, 6, 9)),
    (VolumeAugment(degrees=0, shift=0, zoom=0, gain=0, noise=0), (1, 4, 5, 6)),
    (TableAugment(redraw=0, noise=0), (7,)),
]


@pytest.mark.parametrize(("augment", "shape"), STILL)
def test_no_strength_changes_nothing(augment, shape):
    batch = torch.rand(4, *shape)
    assert_close(augment(batch), batch)


@pytest.mark.parametrize(
    ("augment", "shape"),
    [
        *(
            (ImageAugment(jitter=1, **{name: 0.4}), (3, 8, 8))
            for name in (
                "area",
                "degrees",
                "shift",
                "brightness",
                "contrast",
                "saturation",
                "hue",
                "noise",
            )
        ),
        (VolumeAugment(noise=0), (1, 6, 6, 6)),
        (TableAugment(mask=0.5, noise=0), (40,)),
        (FeatureAugment(noise=0), (5, 4, 4)),
    ],
)
def test_each_sample_gets_a_draw_of_its_own_on_its_device(augment, shape):
    copies = torch.rand(shape).expand(8, *shape)
    assert len(augment(copies).unique(dim=0)) == 8
    with FakeTensorMode():  # it stands in for a GPU, and refuses to mix devices as one does
        assert augment(torch.empty(copies.shape, device="cuda")).is_cuda


def test_flips_and_grey_equal_torchvision():
    image = torch.rand(3, 5, 7)
    views = ImageAugment(flip=True, grey=1)(image.expand(200, -1, -1, -1))
    grey = functional.rgb_to_grayscale(image, 3)
    plain, mirrored = (
        (views - wanted).abs().amax((1, 2, 3)) < 1e-3 for wanted in (grey, grey.flip(-1))
    )
    assert (plain ^ mirrored).all()
    assert 70 < mirrored.sum() < 130


def test_crops_stay_inside_and_keep_their_area():
    ramp = (torch.arange(64) + 0.5) / 64
    image = torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64), torch.zeros(64, 64)])
    views = ImageAugment(area=0.3, stretch=4 / 3)(image.expand(300, -1, -1, -1), 16)
    across, down = views[:, 0, 0].diff(), views[:, 1, :, 0].diff()
    assert (across.std(1) < 1e-4).all()  # a crop that left the image would repeat its edge
    areas = across.mean(1) * down.mean(1) * 16**2
    assert 0.299 < areas.min() < 0.33
    assert 0.9 < areas.max() < 1.001


def test_volumes_are_never_mirrored():
    volume = torch.zeros(1, 12, 12, 12)
    volume[:, 8:, 8:, 8:] = 1
    views = VolumeAugment(noise=0)(volume.expand(50, -1, -1, -1, -1))
    assert (views[..., 6:, 6:, 6:].sum((1, 2, 3, 4)) > 0.99 * views.sum((1, 2, 3, 4))).all()


def test_redrawn_cells_come_from_their_own_column():
    rows = torch.arange(600.0).reshape(200, 3)
    views = TableAugment(redraw=0.3, noise=0)(rows)
    assert torch.equal(views % 3, rows % 3)
    assert (views != rows).float().mean() == pytest.approx(0.3, abs=0.06)


def test_volumes_turn_by_the_exponential_of_a_skew_matrix():
    upper = torch.cat([torch.randn(5, 3, 3), torch.zeros(1, 3, 3)]).triu(1)
    torch.testing.assert_close(_rotation(upper), torch.linalg.matrix_exp(upper - upper.mT))
