import json
import os
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():  # Triton reads this when it is imported
    os.environ["TRITON_INTERPRET"] = "1"

try:
    from hypothesis import settings
except ImportError:  # the tests of the ops run with torch and pytest alone
    pass
else:
    settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None)
    settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNBRAID_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def material():
    """The folder that holds data/, inputs/ and reference/."""
    if not os.environ.get("UNBRAID_TEST_DATA"):
        pytest.skip("needs the sample data: set UNBRAID_TEST_DATA to its folder")
    return Path(os.environ["UNBRAID_TEST_DATA"])


@pytest.fixture(scope="session")
def inputs(material):
    return material / "inputs"


def pytest_generate_tests(metafunc):
    """Run a test marked `cases("image")` on each entry of that kind in inputs/expected.json."""
    marker = metafunc.definition.get_closest_marker("cases")
    if marker is None:
        return
    root = os.environ.get("UNBRAID_TEST_DATA")
    if not root:
        metafunc.parametrize(("name", "case"), [("no-data", {})])  # `inputs` then skips it
        return
    entries = json.loads(Path(root, "inputs/expected.json").read_bytes())
    chosen = {name: case for name, case in entries.items() if case["kind"] in marker.args}
    assert chosen, f"no case is of the kind {marker.args}"
    metafunc.parametrize(("name", "case"), chosen.items(), ids=list(chosen))


@pytest.fixture(scope="session")
def tiny_dinov2(tmp_path_factory):
    """A DINOv2 with random weights, in a local folder."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=24, num_hidden_layers=2, num_attention_heads=2, image_size=56, patch_size=14
    )
    folder = tmp_path_factory.mktemp("dinov2")
    Dinov2Model(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def photo_folder(tmp_path):
    """Twelve generated scenes of unequal, non-square sizes, some in a subfolder."""
    from PIL import Image

    from unbraid.shared.data import Scenes

    folder = tmp_path / "photos"
    (folder / "trip").mkdir(parents=True)
    for i in range(12):
        picture = Image.fromarray(Scenes(12, size=48).scene(i).image).resize((60 + i, 40 + 2 * i))
        picture.save(folder / (f"trip/{i}.jpg" if i % 3 == 0 else f"{i}.png"))
    return folder
