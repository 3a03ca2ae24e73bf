"""Factor grids that come as folders of images."""

import numpy as np
import pytest
import torch
from PIL import Image

from unbraid import sta
from unbraid.shared.data import FactorGrid
from unbraid.shared.data.synthetic import _grid_files
from unbraid.shared.errors import InputError


def write_folder(root, sizes, labels):
    """Each image's first pixels spell its place in the grid."""
    (root / "images").mkdir(parents=True)
    places = np.indices(sizes).reshape(len(sizes), -1).T
    for number, place in enumerate(places):
        pixels = np.zeros((4, 4), np.uint8)
        pixels.flat[: len(place)] = 50 * place
        Image.fromarray(pixels).save(root / f"images/{number:06}.png")
    if labels:
        with (root / labels).open("wb") as file:
            np.save(file, places / np.maximum(np.array(sizes) - 1, 1))
    return root


@pytest.mark.parametrize("labels", ["train-rec.labels", None])
def test_falcor3d_is_a_grid_and_no_video(tmp_path, monkeypatch, labels):
    sizes = (3, 2, 2, 2, 1, 2, 2)
    monkeypatch.setattr(
        _grid_files, "_FALCOR3D", dict(zip(_grid_files._FALCOR3D, sizes, strict=True))
    )
    root = write_folder(tmp_path / "data/Falcor3D_down128", sizes, labels)
    for given in (root, root / "images", root.parent):
        clips = FactorGrid(given, 4).draw(30, 2, 4, 0)
        places = (clips.frames[:, :, 0].flatten(2)[..., :7] * 255 / 50).round()
        assert torch.equal(places.diff(dim=1)[..., :6], clips.spikes)
        assert clips.spikes.any()
    assert "lighting_x_dir" in " ".join(sta.check(root, tmp_path / "out").summary)


def test_isaac3d_keeps_its_shape_and_a_missing_image_is_named(tmp_path):
    root = write_folder(tmp_path, (3, 2, 1, 1, 1, 1, 1, 2, 2), "labels.npy")
    grid = FactorGrid(root, 4)
    assert (grid.motions[0], grid.motions[-1], len(grid)) == ("robot_x_move", "wall_color", 3)
    (root / "images/000005.png").unlink()
    with pytest.raises(InputError, match="23 images for 24 rows"):
        FactorGrid(root, 4)
