import os
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from unbraid.shared import InputError
from unbraid.shared.data import Resize, open_images
from unbraid.shared.encoders import Backbone, ConvNet, FeatureCache, fingerprint
from unbraid.shared.encoders.layers import ConvEncoder, SlotAttention

VIEWS = [Resize(28, 42), Resize(28, 42, flip=True)]


def normalised(images):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (images - mean) / std


def test_slot_attention_equals_projecting_the_tokens():
    layer = SlotAttention(6, 4, iterations=3).double()
    tokens, noise = torch.randn(2, 11, 6).double().requires_grad_(), torch.randn(2, 3, 4).double()
    k, v = (project(layer.norm_tokens(tokens)) for project in (layer.key, layer.value))
    slots = layer.start_mean + layer.start_log_scale.exp() * noise
    for _ in range(3):
        attention = (k @ layer.query(layer.norm_slots(slots)).mT / 2).softmax(-1)
        share = (attention + 1e-8) / (attention + 1e-8).sum(1, keepdim=True)
        slots = layer.update(share.mT @ v, slots)

    actual = layer(tokens, noise)
    assert_close(tuple(actual), (slots, attention))
    leaves = [tokens, *layer.parameters()]
    assert_close(*(torch.autograd.grad(s.square().sum(), leaves) for s in (actual.slots, slots)))


def test_conv_encoder_moves_with_its_image():
    encoder, images = ConvEncoder(3, 8, strides=(2, 1), kernel=3), torch.rand(1, 3, 24, 32)
    features = encoder(images)
    assert features.shape == (1, 8, 12, 16)
    assert_close(encoder(images.roll(2, -1))[..., 4:-2], features[..., 3:-3])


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
    assert not backbone.vit.training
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


@pytest.fixture
def counted(tiny_dinov2, tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "cache"))
    backbone, calls = Backbone(tiny_dinov2), []
    backbone.register_forward_hook(lambda _, images, __: calls.extend(images[0]))
    return backbone, calls


def test_the_backbone_runs_once_per_image_and_view(counted, photo_folder):
    backbone, calls = counted
    images = open_images(photo_folder)
    features = FeatureCache(backbone).fill(images, VIEWS)
    moved = open_images(photo_folder.rename(photo_folder.with_name("moved")))
    again = FeatureCache(backbone)
    again.fill(moved, VIEWS)
    assert torch.equal(again.get(moved, 5, VIEWS[1]), features[11])
    assert len(calls) == len(features) == 24
    direct = backbone(VIEWS[1](moved.pixels(5))[None])
    assert_close(features.batch([11]), direct, atol=1e-3, rtol=1e-3)


def test_a_changed_file_is_noticed_even_with_its_size_and_date_kept(counted, tmp_path):
    backbone, calls = counted
    cache, path = FeatureCache(backbone), tmp_path / "a.bmp"
    Image.new("RGB", (9, 9), "red").save(path)
    before, status = cache.get(open_images(path), 0, VIEWS[0]), path.stat()
    Image.new("RGB", (9, 9), "blue").save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not torch.equal(cache.get(open_images(path), 0, VIEWS[0]), before)
    assert len(calls) == 2


def test_other_weights_or_preprocessing_get_entries_of_their_own(counted, photo_folder, tmp_path):
    backbone, _ = counted
    images = open_images(photo_folder)
    torch.manual_seed(1)
    config = transformers.AutoConfig.from_pretrained(backbone.name)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "other")
    results = [
        FeatureCache(backbone).get(images, 0, VIEWS[0]),
        FeatureCache(backbone).get(images, 0, Resize(28, 42, crop=True)),
        FeatureCache(Backbone(backbone.name, ["keys"])).get(images, 0, VIEWS[0]),
        FeatureCache(Backbone(str(tmp_path / "other"))).get(images, 0, VIEWS[0]),
    ]
    assert len({result.numpy().tobytes() for result in results}) == 4


def test_an_entry_that_was_cut_short_is_made_again(counted, photo_folder):
    cache, images = FeatureCache(counted[0]), open_images(photo_folder)
    before = cache.get(images, 0, VIEWS[0])
    (entry,) = Path(os.environ["UNBRAID_CACHE"]).rglob("*.npy")
    entry.write_bytes(entry.read_bytes()[:-20])
    assert torch.equal(cache.get(images, 0, VIEWS[0]), before)


def test_sixteen_bits_change_features_by_rounding_and_have_their_own_entries(
    tiny_dinov2, photo_folder
):
    images, found = open_images(photo_folder), []
    for precision in ("fp32", "bf16", "fp32"):
        cache = FeatureCache.of(tiny_dinov2, torch.device("cpu"))
        cache.match_precision(None, precision)
        found.append(cache.get(images, 0, VIEWS[0]))
    assert 0 < (found[1] - found[0]).norm() / found[0].norm() < 0.02
    assert torch.equal(found[0], found[2])


def test_batches_give_what_single_images_do(tiny_dinov2, photo_folder, monkeypatch, tmp_path):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "cache"))
    images, cache = open_images(photo_folder), FeatureCache(Backbone(tiny_dinov2))
    singles = [cache.compute(images.pixels(i), view) for i in range(12) for view in VIEWS]
    cache.get(images, 3, VIEWS[0])
    sizes, cache.batch_size = [], 5
    cache.backbone.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    assert_close(
        cache.fill(images, VIEWS).batch(range(24)), torch.stack(singles), atol=5e-3, rtol=0
    )
    assert sizes == [9, 10, 4]
    images.path(6).write_bytes(b"broken")
    ahead = cache.ahead(images, [6, 7], [view := Resize(28, 28)])
    with pytest.raises(InputError, match="not an image"):
        cache.get(images, next(ahead), view)
    assert cache.get(images, next(ahead), view).shape == (24, 2, 2)
    assert sizes[3:] == [1]


@pytest.mark.parametrize("shape", [(4, 16, 16), (16, 2, 16), (2, 2)])
def test_thin_inputs_have_their_true_gradients_under_bfloat16(shape):
    net = ConvNet(1, (32, 32, 32), (2, 1, 2), dimensions=len(shape))
    inputs, pull = torch.rand(7, 1, *shape), torch.randn(7, 32)
    wanted = torch.autograd.grad(net(inputs), list(net.parameters()), pull)
    with torch.autocast("cpu", torch.bfloat16):
        vectors = net(inputs)
    torch.testing.assert_close(torch.autograd.grad(vectors, list(net.parameters()), pull), wanted)
