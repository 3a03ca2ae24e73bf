import gc
import json
import os
import runpy
from contextlib import suppress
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


@pytest.fixture(scope="session", autouse=True)
def _placeholder_plots():
    """Reports get a blank picture in place of each plot, since rendering is most of their time.

    Every figure is still built and its numbers are taken. The fixture `real_plots` renders them.
    """
    try:
        from unbraid.shared.report import _page
    except ImportError:
        yield None
        return
    real = _page.draw

    def placeholder(figure):
        numbers = list(_page.plotted_numbers(figure))
        return _page.Plot(b"", b"<svg/>", numbers, 1, _page.spelt_out(figure))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_page, "draw", placeholder)
        yield real


@pytest.fixture
def real_plots(_placeholder_plots, monkeypatch):
    """For a test that needs the plots of a report to be rendered."""
    monkeypatch.setattr("unbraid.shared.report._page.draw", _placeholder_plots)


@pytest.fixture(scope="session", autouse=True)
def _few_examples():
    """A report on photos has all its parts, with fewer photos in each."""
    with suppress(ImportError):
        from unbraid.shared.discovery.scoring import _evaluate

        _evaluate._EXAMPLES = _evaluate.JUDGED = 3


@pytest.fixture
def no_report(monkeypatch):
    """For a test that never reads the report, which is most of a short run's time."""
    monkeypatch.setattr("unbraid.shared.training.Run.needs_report", lambda _: False)


@pytest.fixture
def rough_start(monkeypatch):
    """For a test in which it does not matter how well sta's linear start fits."""
    monkeypatch.setattr("unbraid.sta.recipes.linear._fitting._RESTARTS", 1)
    monkeypatch.setattr("unbraid.sta.recipes.linear._fitting._ROUNDS", 6)


@pytest.fixture(scope="module", autouse=True)
def _spare_the_collector():
    """It would walk all that torch and transformers have imported, again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(25_000)


@pytest.fixture
def second_device():
    """With this, `auto` picks a stand-in for a GPU, on which a misplaced tensor raises."""
    if torch.cuda.is_available() or torch.mps.is_available():
        yield None
        return
    with runpy.run_path(str(Path(__file__).with_name("stand_in.py")))["second_device"]() as mode:
        yield mode


@pytest.fixture(autouse=True)
def _seed():
    (torch.manual_seed if torch.cuda.is_available() else torch.default_generator.manual_seed)(0)


@pytest.fixture(scope="session")
def material():
    """The folder that holds data/, inputs/ and reference/."""
    if not os.environ.get("UNBRAID_TEST_DATA"):
        pytest.skip("needs the sample data: set UNBRAID_TEST_DATA to its folder")
    return Path(os.environ["UNBRAID_TEST_DATA"])


@pytest.fixture(scope="session")
def inputs(material):
    return material / "inputs"


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("UNBRAID_SLOW"):
        pytest.skip("takes minutes, or 8 GB: set UNBRAID_SLOW=1")


def pytest_collection_modifyitems(items):
    """The many short tests of shared go last, so that parallel workers finish together."""
    items.sort(key=lambda item: item.path.is_relative_to(Path(__file__).with_name("shared")))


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


@pytest.fixture(scope="session")
def colour_dinov2(tiny_dinov2, tmp_path_factory):
    """The same, with tokens that tell a patch's colour and not its place."""
    from transformers import Dinov2Model

    model, folder = Dinov2Model.from_pretrained(tiny_dinov2), tmp_path_factory.mktemp("colour")
    patches = model.embeddings.patch_embeddings.projection
    with torch.no_grad():
        model.embeddings.position_embeddings.zero_()
        patches.weight.copy_(patches.weight[..., :1, :1].clone())
        patches.bias.copy_(torch.linspace(-5, 5, len(patches.bias)))
    model.save_pretrained(folder)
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


@pytest.fixture(scope="session")
def make_pipeline(tmp_path_factory):
    """Saves a pipeline with random weights, built from diffusers' own classes."""

    def make(prediction="epsilon", width=24):
        import diffusers
        import transformers

        torch.manual_seed(1)
        marks = {"!": 0, "<|startoftext|>": 1, "<|endoftext|>": 2}
        text = transformers.CLIPTextConfig(
            vocab_size=3,
            hidden_size=width,
            intermediate_size=8,
            num_hidden_layers=1,
            num_attention_heads=2,
            bos_token_id=1,
            eos_token_id=2,
        )
        blocks = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 2}
        pipeline = diffusers.StableDiffusionPipeline(
            diffusers.AutoencoderKL(
                down_block_types=("DownEncoderBlock2D",) * 2,
                up_block_types=("UpDecoderBlock2D",) * 2,
                **blocks,
            ),
            transformers.CLIPTextModel(text),
            # Stable Diffusion 2 pads with "!", and 1 with the end mark.
            transformers.CLIPTokenizer(vocab=marks, merges=[], model_max_length=77, pad_token="!"),
            diffusers.UNet2DConditionModel(
                sample_size=8,
                down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
                up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
                cross_attention_dim=width,
                attention_head_dim=2,
                **blocks,
            ),
            diffusers.PNDMScheduler(
                beta_schedule="scaled_linear",
                beta_start=0.00085,
                beta_end=0.012,
                prediction_type=prediction,
                steps_offset=1,
            ),
            None,
            None,
            requires_safety_checker=False,
        )
        folder = tmp_path_factory.mktemp("pipeline")
        pipeline.save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def pipeline(make_pipeline):
    return make_pipeline()
