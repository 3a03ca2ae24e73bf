import pytest

from unbraid.psa.cli import main
from unbraid.shared.data import Scenes


@pytest.fixture(scope="session")
def seeds(tmp_path_factory):
    """A folder with the runs seed-0 and seed-1, of two steps each, beside their scenes.npz."""
    folder = tmp_path_factory.mktemp("seeds")
    Scenes(24).save(folder / "scenes.npz")
    flags = [
        "--steps=2",
        "--batch-size=4",
        "--decoder-width=16",
        "--slot-width=4",
        "--image-size=16",
    ]
    places = [str(folder / "scenes.npz"), "--out", str(folder / "runs")]
    assert main(["train", *places, "--seeds", "0", "1", *flags]) == 0
    return folder / "runs"
