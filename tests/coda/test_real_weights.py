"""What the first user with real weights and a GPU will meet."""

import json
import shutil
import weakref
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import torch
from huggingface_hub import errors
from PIL import Image
from safetensors.torch import load_file, save_file

from unbraid import coda
from unbraid.coda.data import encoder_view, feature_cache
from unbraid.coda.evaluation import _evaluate
from unbraid.coda.losses import Batch
from unbraid.coda.pretrained.pipeline import Pipeline
from unbraid.shared import InputError, TrainingError
from unbraid.shared.data import Scenes, open_images
from unbraid.shared.encoders import Backbone
from unbraid.shared.encoders._backbone import IMAGENET_MEAN, IMAGENET_STD
from unbraid.shared.hub import Pretrained, commit_of


def test_the_features_are_the_authors(material):
    config = coda.PRESETS["coco"].replace(backbone="facebook/dinov2-small")
    photo = open_images(material / "data/coco/train2017/000000184613.jpg").pixels(0)
    theirs = torch.from_numpy(np.load(material / "reference/coda_features.npz")["features"]).float()
    ours = feature_cache(config, torch.device("cpu"), None).compute(
        photo, replace(encoder_view(config), crop=True)
    )
    assert (ours - theirs).norm() < 0.005 * theirs.norm()
    assert not coda.CODAConfig().authors_features  # which is what a run that lacks the setting gets


def test_the_contrastive_step_holds_one_graph_and_gives_the_plain_gradients(pipeline):
    config = coda.CODAConfig(contrastive_warmup=0, drop_rate=0, swap_rate=1)
    model = coda.build_model(config, 8, torch.randn(2, 24), Pipeline(pipeline).denoiser())
    batch = Batch(torch.rand(2, 8, 4, 4), torch.rand(2, 8, 8, 8))
    objective = coda.Objective(model, config)
    draws = objective._draw(batch, 1000)

    def peak(step):
        held, most = weakref.WeakSet(), 0

        class Saved:
            def __init__(self, tensor):
                nonlocal most
                self.tensor = tensor.detach()
                held.add(self)
                most = max(most, len(held))

        with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
            objective(batch, step, draws).total.backward()
        return most

    alone = peak(-1)
    model.zero_grad()
    assert peak(0) < 1.1 * alone

    mean, deviation = batch.moments.chunk(2, 1)
    noised = model.denoiser.add_noise(
        mean + deviation * draws.latent_noise, draws.timesteps, draws.noise
    )
    slots = model.encoder(batch.inputs, draws.slot_noise).slots
    own, other = (
        (model.denoiser(*noised[:2], model.condition(s)) - noised.target).square().mean()
        for s in (slots, slots.flip(0))
    )
    for part, loss in ((model.encoder, own - 0.05 * other), (model.denoiser, own)):
        trained = [p for p in part.parameters() if p.requires_grad]
        wanted = torch.autograd.grad(loss, trained, retain_graph=True)
        torch.testing.assert_close([p.grad for p in trained], list(wanted), atol=1e-6, rtol=1e-3)


def test_memory_that_would_run_out_later_runs_out_at_the_start(pipeline, tmp_path, monkeypatch):
    def no_room(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("unbraid.coda.losses._through_input_only", no_room)
    with pytest.raises(TrainingError, match="run out of memory"):
        coda.train(
            Scenes(4),
            tmp_path,
            pipeline=pipeline,
            steps=30_000,
            contrastive_warmup=20_000,
            batch_size=2,
        )


@pytest.mark.usefixtures("no_report")
def test_eval_keeps_the_mask_scores_and_resumes_its_drawing(pipeline, tmp_path, monkeypatch):
    model = coda.train(
        Scenes(4, seed=1), tmp_path / "run", pipeline=pipeline, steps=1, batch_size=2
    )
    calls = []

    def embed(pictures):
        calls.append(len(pictures))
        if len(calls) == 5:
            raise KeyboardInterrupt
        return pictures.mean((2, 3))

    monkeypatch.setattr(_evaluate, "embedder", lambda _: (("fid", "kid"), embed))
    monkeypatch.setattr(type(model), "batch_size", 2)
    with pytest.raises(KeyboardInterrupt):
        coda.evaluate(model, Scenes(4), tmp_path / "eval", samples=4)
    assert "mbo" in json.loads((tmp_path / "eval/metrics.json").read_text())["model"]
    assert (
        "fid_reconstruction"
        in coda.evaluate(model, Scenes(4), tmp_path / "eval", samples=4).scores["model"]
    )
    assert len(calls) == 5 + 4


def test_a_pipeline_with_only_half_precision_files(pipeline, tmp_path):
    folder = shutil.copytree(pipeline, tmp_path / "half")
    for file in list(folder.rglob("*.safetensors")):
        halves = {name: tensor.half() for name, tensor in load_file(file).items()}
        save_file(halves, file.with_suffix(".fp16.safetensors"), {"format": "pt"})
        file.unlink()
    half, whole = Pipeline(str(folder)), Pipeline(pipeline)
    torch.testing.assert_close(half.registers(), whole.registers(), atol=0.02, rtol=0)
    assert half.denoiser().unet.dtype == half.autoencoder().vae.dtype == torch.float32


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (errors.GatedRepoError, "it is gated"),
        (errors.RepositoryNotFoundError, "no such model"),
        (errors.RevisionNotFoundError, "no such revision"),
        (errors.LocalEntryNotFoundError, "cannot be reached"),
    ],
)
def test_each_refusal_of_the_hub_has_its_own_message(monkeypatch, kind, said):
    def refuse(*_, **__):
        raise OSError("wrapped, as transformers does") from kind.__new__(kind)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(InputError, match=said):
        Pipeline("owner/model")


def test_a_revision_is_asked_for_and_its_commit_is_known(monkeypatch):
    def download(repository, file, revision, **_):
        return f"cache/{repository}/snapshots/commit-of-{revision}/{file}"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert commit_of(Pretrained("owner/model/voc@v2").file("config.yaml")) == "commit-of-v2"
    with pytest.raises(InputError, match="--revision is for a model on the hub"):
        coda.load(".", revision="v2")


def test_a_plain_vit_has_its_own_normalisation_unless_a_run_had_another(tmp_path):
    from transformers import ViTConfig, ViTModel

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    vit = ViTModel(ViTConfig(**sizes, intermediate_size=8, image_size=32)).eval()
    vit.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    backbone, images = Backbone(str(tmp_path)), torch.rand(1, 3, 32, 32)
    wanted = vit(2 * images - 1).last_hidden_state[:, 1:]
    torch.testing.assert_close(backbone(images).flatten(2).mT, wanted)
    backbone.match(backbone.metadata() | {"mean": IMAGENET_MEAN, "std": IMAGENET_STD})
    assert backbone.mean[0] == 0.485


def test_the_authors_voc_folder_and_a_folder_that_could_not_be_scored(tmp_path, photo_folder):
    for folder in ("images", "sets", "SegmentationClassAug", "SegmentationObject"):
        (tmp_path / "voc" / folder).mkdir(parents=True)
    for part, masks in (("trainaug", "ClassAug"), ("val", "Object")):
        Image.new("RGB", (8, 8)).save(tmp_path / f"voc/images/{part}1.jpg")
        Image.new("L", (8, 8), 1).save(tmp_path / f"voc/Segmentation{masks}/{part}1.png")
        (tmp_path / f"voc/sets/{part}.txt").write_text(f"{part}1\n")
    train, val = (open_images(tmp_path / "voc", purpose) for purpose in ("train", "eval"))
    assert (train.names, val.names) == (["trainaug1.jpg"], ["val1.jpg"])
    assert train.truth(0).classes.all()
    assert val.truth(0).instances.all()
    with pytest.raises(InputError, match="could not be scored"):
        coda.experiments.reproduce("voc", tmp_path / "out", data=photo_folder)


@pytest.mark.usefixtures("no_report")
def test_training_leaves_the_masks_of_fixed_grouping_alone(
    pipeline, tiny_dinov2, photo_folder, tmp_path
):
    settings = {
        "backbone": tiny_dinov2,
        "image_size": 56,
        "steps": 2,
        "batch_size": 2,
        "sampling_steps": 20,
    }
    model = coda.train(photo_folder, tmp_path / "run", pipeline=pipeline, **settings)
    images = open_images(photo_folder)
    now, start = (
        m.find(model.cache.get(images, 0, model.view)) for m in (model, model.initialised())
    )
    assert torch.equal(now.masks, start.masks)
    assert not torch.equal(now.slots, start.slots)
