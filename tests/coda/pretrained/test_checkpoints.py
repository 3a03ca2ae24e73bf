import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from unbraid import coda
from unbraid.coda.cli import main
from unbraid.coda.pretrained.pipeline import Pipeline
from unbraid.shared import InputError
from unbraid.shared.data import Scenes

WEIGHTS = "diffusion_pytorch_model.safetensors"


@pytest.fixture(scope="module")
def wide_dinov2(tmp_path_factory):
    """As wide as DINOv2-small, so that only one test needs the real one."""
    from transformers import Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("wide")
    settings = {"num_hidden_layers": 1, "num_attention_heads": 2, "mlp_ratio": 1, "image_size": 84}
    Dinov2Model(Dinov2Config(hidden_size=384, **settings)).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def checkpoint(material, tmp_path, pipeline):
    """The sample, with trained projections for the test pipeline."""
    folder, source = tmp_path / "checkpoint", material / "reference/coda_checkpoint"
    for part in ("encoder", "unet"):
        (folder / part).mkdir(parents=True)
    for file in source.rglob("*.*"):
        shutil.copyfile(file, folder / file.relative_to(source))
    unet = load_file(Path(pipeline, "unet", WEIGHTS))
    keys = (".attn2.to_k.", ".attn2.to_v.", ".attn2.to_out.")
    save_file(
        {n: t + 0.1 for n, t in unet.items() if any(k in n for k in keys)},
        folder / "unet" / WEIGHTS,
    )
    return folder


def test_the_encoder_equals_the_authors(material, wide_dinov2):
    model = coda.load(material / "reference/coda_checkpoint", backbone=wide_dinov2).model
    known = {
        n: torch.from_numpy(a) for n, a in np.load(material / "reference/coda_encoder.npz").items()
    }
    slots, masks = model.encoder(known["features"], known["slot_noise"])
    found = {
        "slots": slots,
        "attention": masks.flatten(2).mT,
        "conditioning": model.condition(slots).tokens,
    }
    for name, value in found.items():
        torch.testing.assert_close(value, known[name], atol=1e-4, rtol=0)


def test_segmenting_with_real_dinov2_needs_no_diffusion_weights(
    material, photo_folder, tmp_path, monkeypatch
):
    monkeypatch.delattr(Pipeline, "__init__")
    source, out = material / "reference/coda_checkpoint", tmp_path / "out"
    assert main(["segment", str(source), str(photo_folder), "--out", str(out)]) == 0
    assert Image.open(out / "masks/1.png.png").size == (61, 42)
    assert np.load(out / "slots.npy").shape == (12, 5, 24)


def test_a_hub_id_with_a_folder_fetches_only_what_is_used(
    checkpoint, pipeline, wide_dinov2, monkeypatch
):
    asked = []

    def download(repository, file):
        asked.append((repository, file))
        return str(checkpoint / file.removeprefix("voc/"))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    model = coda.load("owner/model/voc", backbone=wide_dinov2, pipeline=pipeline, sampling_steps=10)
    (found,) = model.segment(torch.rand(1, 3, 30, 20))
    files = ["config.yaml", "encoder/config.json", f"encoder/{WEIGHTS}"]
    assert [*dict.fromkeys(asked)] == [("owner/model", f"voc/{file}") for file in files]
    asked.clear()
    assert model.generate(found.slots[None]).shape == (1, 3, 16, 16)
    assert asked == [("owner/model", f"voc/unet/{WEIGHTS}")]


@pytest.mark.usefixtures("no_report")
def test_init_starts_from_the_checkpoint_and_resumes_without_it(
    checkpoint, pipeline, wide_dinov2, tmp_path
):
    places = {"backbone": wide_dinov2, "pipeline": pipeline, "sampling_steps": 10}
    settings = {"init": checkpoint, "batch_size": 2, "workers": 0, "learning_rate": 1e-9, **places}
    theirs, images = coda.load(checkpoint, **places), Scenes(4)
    (before,), tuned = theirs.segment(images[0][None]), load_file(checkpoint / "unet" / WEIGHTS)
    settings["preset"] = "finetune"
    coda.train(images, tmp_path / "run", steps=1, **settings)
    shutil.rmtree(checkpoint)
    coda.train(images, tmp_path / "run", steps=2, **settings)
    ours = coda.load(tmp_path / "run")
    assert (ours.run.step, ours.num_slots) == (2, 5)
    torch.testing.assert_close(
        ours.segment(images[0][None])[0].slots, before.slots, atol=1e-4, rtol=0
    )
    torch.testing.assert_close(ours.model.registers, theirs.model.registers)
    for name, tensor in tuned.items():
        torch.testing.assert_close(ours.decoder.denoiser.unet.get_parameter(name).data, tensor)


@pytest.mark.parametrize("part", ["encoder", "unet"])
@pytest.mark.parametrize("fault", ["lacks", "is \\(3,\\), not", "has no place"])
def test_loading_is_strict(checkpoint, pipeline, wide_dinov2, part, fault):
    tensors = load_file(checkpoint / part / WEIGHTS)
    name = "stranger" if fault == "has no place" else sorted(tensors)[-1]
    tensors[name] = torch.zeros(3)
    save_file(
        {n: t for n, t in tensors.items() if (n, fault) != (name, "lacks")},
        checkpoint / part / WEIGHTS,
    )
    with pytest.raises(InputError, match=fault) as caught:
        _ = coda.load(checkpoint, backbone=wide_dinov2, pipeline=pipeline).decoder
    assert name in str(caught.value)


def test_a_whole_unet_is_taken_only_if_its_frozen_weights_are_the_pipelines(
    checkpoint, pipeline, wide_dinov2
):
    file = checkpoint / "unet" / WEIGHTS
    whole = load_file(Path(pipeline, "unet", WEIGHTS)) | load_file(file)
    save_file({name: tensor.half() for name, tensor in whole.items()}, file)
    assert coda.load(checkpoint, backbone=wide_dinov2, pipeline=pipeline).decoder.size == 16
    save_file(whole | {"conv_in.bias": whole["conv_in.bias"] + 1}, checkpoint / "unet" / "new")
    (checkpoint / "unet" / "new").replace(file)
    with pytest.raises(InputError, match=r"conv_in\.bias has no place"):
        _ = coda.load(checkpoint, backbone=wide_dinov2, pipeline=pipeline).decoder


def test_a_pipeline_of_another_width_is_refused(checkpoint, make_pipeline, wide_dinov2):
    model = coda.load(checkpoint, backbone=wide_dinov2, pipeline=make_pipeline(width=16))
    with pytest.raises(InputError, match="tokens of width 16"):
        model.edit(torch.rand(3, 8, 8))


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("model_index.json", {"text_encoder_2": ["transformers", "X"]}, "two text encoders"),
        ("model_index.json", {"unet": None}, "no UNet2DConditionModel"),
        ("unet/config.json", {"in_channels": 9}, "more than a latent"),
        ("scheduler/scheduler_config.json", {"prediction_type": "sample"}, "neither noise"),
    ],
)
def test_other_pipelines_are_refused(pipeline, tmp_path, file, change, cause):
    path = shutil.copytree(pipeline, tmp_path / "other") / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=f"not supported: .*{cause}"):
        coda.train(Scenes(4), tmp_path / "run", pipeline=tmp_path / "other")
    assert not (tmp_path / "run").exists()


def test_a_hub_pipeline_that_is_partly_cached_gets_its_own_tokenizer(
    pipeline, tmp_path, monkeypatch
):
    cached = shutil.copytree(
        pipeline, tmp_path / "cached", ignore=shutil.ignore_patterns("tokenizer")
    )
    (cached / "tokenizer").mkdir()

    def download(repository, file):
        shutil.copyfile(Path(pipeline, file), cached / file)
        return str((cached / file).resolve(strict=True))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    shutil.copy(Path(pipeline, "tokenizer/tokenizer_config.json"), cached / "tokenizer")
    with pytest.raises(InputError, match="has no vocabulary"):
        Pipeline(str(cached)).registers()
    tokenizer = Pipeline("owner/model")._tokenizer(transformers)
    assert tokenizer("", padding="max_length").input_ids == [1, 2] + [0] * 75


def test_init_refuses_to_drop_the_backbone(checkpoint, tmp_path):
    with pytest.raises(InputError, match="trained on frozen features"):
        coda.train(Scenes(4), tmp_path / "run", init=checkpoint, backbone=None)


@pytest.mark.parametrize(("count", "name"), [(3, "register_tokens"), (0, "negative_tokens")])
def test_the_authors_ablations_load_their_learned_tokens(checkpoint, wide_dinov2, count, name):
    file, tokens = checkpoint / "encoder" / WEIGHTS, torch.randn(1, count or 5, 24)
    save_file(load_file(file) | {name: tokens}, file)
    settings = json.loads((checkpoint / "encoder/config.json").read_text())
    settings |= {"num_registers": count, "dino_enable_register": True}
    (checkpoint / "encoder/config.json").write_text(json.dumps(settings))
    loaded = coda.load(checkpoint, backbone=wide_dinov2)
    blank = loaded.model.condition(torch.randn(1, 5, 24), torch.zeros(1, 5).bool())
    assert torch.equal(blank.tokens[blank.attention_mask], tokens[0])
    assert loaded.weights.config.backbone == "facebook/dinov2-small"
    assert loaded.config.authors_features
