"""A backbone gives what transformers computes, or is refused."""

import copy
import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from unbraid.shared import InputError
from unbraid.shared.encoders import Backbone, _vit, fingerprint


def normalised(images):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (images - mean) / std


def network(family, head="Model", **changes):
    """One of transformers' own, in which no two layers are alike."""
    sizes = {"num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    config = getattr(transformers, f"{family}Config")(hidden_size=16, **sizes, **changes)
    made = getattr(transformers, f"{family}{head}")(config).eval().requires_grad_(False)
    for weight in made.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return made


@pytest.mark.parametrize("size", [(16, 40), (32, 32)])
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("Dinov2", {}),
        ("Dinov2", {"use_swiglu_ffn": True}),
        ("Dinov2WithRegisters", {}),
        ("ViT", {}),
        ("ViT", {"qkv_bias": False, "hidden_act": "gelu_new"}),
    ],
)
def test_backbone_gives_what_transformers_computes(tmp_path, family, changes, size):
    vit, images, seen = network(family, **changes), torch.rand(2, 3, *size), {}
    vit.save_pretrained(tmp_path)
    for name, layer in vit.named_modules():
        if (part := name.rpartition(".")[2]) in {"query", "key", "value"} or part[1:] == "_proj":
            layer.register_forward_hook(lambda _, __, y, n=part[0]: seen.update({n: y}))
    options = {"interpolate_pos_encoding": True} if family == "ViT" else {}
    output = vit(normalised(images), output_hidden_states=True, **options)
    inner = [torch.layer_norm(output.hidden_states[depth], [16]) for depth in (2, 3)]
    wanted = torch.cat([seen["k"], output.last_hidden_state, seen["q"], seen["v"], *inner], -1)

    kinds = ["keys", "tokens", "queries", "values", "middle", "late"]
    backbone = Backbone(str(tmp_path), kinds).train()
    features = backbone(images)
    assert features.shape == (2, 96, size[0] // 8, size[1] // 8)
    assert_close(features.flatten(2).mT, wanted[:, -size[0] * size[1] // 64 :])
    assert not backbone.network.training
    assert not any(p.requires_grad for p in backbone.parameters())
    with pytest.raises(InputError, match="multiples of 8"):
        backbone(torch.rand(1, 3, 16, 20))


@pytest.mark.parametrize("form", ["shards", "pickle", "half", "own names"])
@pytest.mark.parametrize("family", ["Dinov2", "ViT"])
def test_a_classifier_in_any_form_has_the_fingerprint_of_its_trunk(tmp_path, family, form):
    whole = network(family, "ForImageClassification").half().float()
    wanted = fingerprint(whole.base_model)
    whole.to(torch.half if form == "half" else torch.float32)
    whole.save_pretrained(tmp_path, max_shard_size="20KB" if form == "shards" else "1GB")
    if form in {"pickle", "own names"}:
        saved = load_file(file := tmp_path / "model.safetensors")
        torch.save(
            saved if form == "pickle" else whole.state_dict(), tmp_path / "pytorch_model.bin"
        )
        file.unlink()
    assert (tmp_path / "model.safetensors").exists() == (form == "half")
    assert Backbone(str(tmp_path)).fingerprint == wanted


def test_a_backbone_that_cannot_be_loaded_is_named(tmp_path):
    with pytest.raises(InputError, match=r"--backbone: .* has no config.json"):
        Backbone(str(tmp_path))
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="a bert model"):
        Backbone(str(tmp_path))
    network("Dinov2").config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        Backbone(str(tmp_path))
    save_file({"other": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="lacks weights"):
        Backbone(str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        Backbone(str(tmp_path))


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def patch_tokens(backbone, images):
    return backbone(images).flatten(2).mT


@pytest.mark.parametrize(
    "settings",
    [
        {"image_mean": [0.7, 0.5, 0.7], "image_std": [0.2, 0.25, 0.15]},
        {"image_mean": 0.5, "image_std": 0.5},
        {"do_normalize": False},
        {"rescale_factor": 1 / 127.5, "image_mean": [1, 1, 1], "image_std": [1, 1, 1]},
    ],
)
def test_a_derivative_is_normalised_as_its_own_processor_does(tmp_path, settings):
    (vit := network("Dinov2")).save_pretrained(tmp_path)
    processor = transformers.BitImageProcessor(do_resize=False, do_center_crop=False, **settings)
    processor.save_pretrained(tmp_path)
    pixels = torch.randint(256, (1, 3, 32, 32), dtype=torch.uint8)
    wanted = vit(**processor(pixels, return_tensors="pt")).last_hidden_state[:, 1:]
    backbone = Backbone(str(tmp_path))
    assert_close(patch_tokens(backbone, pixels / 255), wanted, atol=1e-4, rtol=0)

    backbone.match({"fingerprint": backbone.fingerprint})  # a stored run keeps ImageNet's
    wanted = vit(normalised(pixels / 255)).last_hidden_state[:, 1:]
    assert_close(patch_tokens(backbone, pixels / 255), wanted, atol=1e-4, rtol=0)


def test_registers_are_used_whatever_the_config_calls_the_model(tmp_path):
    (vit := network("Dinov2WithRegisters")).save_pretrained(tmp_path)
    edit_config(tmp_path, model_type="dinov2")
    backbone, images = Backbone(str(tmp_path)), torch.rand(1, 3, 16, 40)
    assert_close(patch_tokens(backbone, images), vit(normalised(images)).last_hidden_state[:, -10:])

    without = transformers.Dinov2Model.from_pretrained(tmp_path)  # as stored runs saw it
    backbone.match({"fingerprint": fingerprint(without)})
    wanted = without(normalised(images)).last_hidden_state[:, 1:]
    assert_close(patch_tokens(backbone, images), wanted)


@pytest.mark.parametrize(
    ("family", "changes", "unused"),
    [
        ("Dinov2", {"num_hidden_layers": 3}, r"3\.down"),
        ("Dinov2", {"model_type": "vit"}, "layer_scale"),
        ("ViT", {"qkv_bias": False}, "bias"),
        ("DINOv3ViT", {"mlp_bias": False}, "bias"),
    ],
)
def test_weights_that_would_go_unused_are_refused(tmp_path, family, changes, unused):
    network(family).save_pretrained(tmp_path)
    edit_config(tmp_path, **changes)
    with pytest.raises(InputError, match=f"such as .*{unused}.*has no place"):
        Backbone(str(tmp_path))(torch.rand(1, 3, 16, 16))


def test_a_stored_run_keeps_a_backbone_that_a_new_run_is_refused(tmp_path):
    network("Dinov2").save_pretrained(tmp_path)
    edit_config(tmp_path, num_hidden_layers=3)
    (tmp_path / "preprocessor_config.json").write_text("cannot be read")
    backbone = Backbone(str(tmp_path))
    with pytest.raises(InputError):
        backbone.metadata()
    backbone.match({"fingerprint": backbone.fingerprint, "mean": [0.5] * 3, "std": [0.5] * 3})
    assert backbone(torch.rand(1, 3, 16, 16)).isfinite().all()
    assert backbone.metadata()["mean"] == (0.5,) * 3


def clip():
    text = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1, "vocab_size": 9}
    vision = text | {"image_size": 32, "patch_size": 8}
    return transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=vision))


def swin():
    sizes = {"image_size": 32, "embed_dim": 4, "depths": [1, 1], "num_heads": [1, 1]}
    return transformers.SwinModel(transformers.SwinConfig(window_size=2, **sizes))


def convnext():
    config = transformers.ConvNextConfig(num_stages=2, hidden_sizes=[4, 8], depths=[1, 1])
    return transformers.ConvNextForImageClassification(config)


@pytest.mark.parametrize(
    "make",
    [
        lambda: network("DINOv3ViT", num_register_tokens=4),
        lambda: network("ViT", "ForImageClassification", hidden_act="quick_gelu"),
        *(clip, swin, convnext),
    ],
    ids=["DINOv3", "ViT", "CLIP", "Swin", "ConvNeXt"],
)
def test_any_other_model_gives_its_output_tokens(tmp_path, make):
    (model := make().eval()).save_pretrained(tmp_path)
    images, backbone = torch.rand(2, 3, 48, 64), Backbone(str(tmp_path))
    tower = next(
        (getattr(model, n) for n in ("vision_model", "vit", "convnext") if hasattr(model, n)), model
    )
    options = {"interpolate_pos_encoding": True} if make is not convnext else {}
    wanted = tower(normalised(images), **options).last_hidden_state
    if wanted.ndim == 3:
        wanted = wanted[:, -48:].mT.unflatten(2, (6, 8))
    assert (backbone.patch_size, backbone.width) == (8, wanted.shape[1])
    assert_close(backbone(images), wanted)
    assert backbone.fingerprint == Backbone(str(tmp_path)).fingerprint
    with pytest.raises(InputError, match=r"only its output tokens.*need its keys"):
        Backbone(str(tmp_path), ["keys", "tokens"])


def test_a_model_that_shuffles_its_tokens_is_refused(tmp_path):
    network("ViTMAE", mask_ratio=0.0).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no token for each patch"):
        Backbone(str(tmp_path))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_gives_the_same_features(tiny_dinov2, monkeypatch):
    backbone, images, found = Backbone(tiny_dinov2), torch.rand(2, 3, 28, 42), []
    for choice in (True, False):
        monkeypatch.setattr(_vit, "_prefers_onednn", lambda choice=choice: choice)
        found.append(backbone(images))
    assert_close(*found)
    assert_close(copy.deepcopy(backbone)(images), found[0])
