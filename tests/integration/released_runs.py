"""The tiny runs that stand for each format version, and what they are asked.

After raising `FORMAT_VERSION`, run this file once to add that version's. It adds only the runs that
are missing, so none ever changes. Paths in the runs are relative to their format's folder.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch

from unbraid import coda, psa, sepclr, sta
from unbraid.psa.recipes.objects.format_3._head import head_tokens
from unbraid.shared.data import MovingDigits, Scenes
from unbraid.shared.training import FORMAT_VERSION

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
METHODS = {"psa": psa, "coda": coda, "sepclr": sepclr, "sta": sta}

_COMMON = {"steps": 4, "device": "cpu", "precision": "fp32"}
_GRADIENTS = {"batch_size": 4, "warmup_steps": 0}
_WITHOUT_GRADIENTS = {"sta-behaviour", "sta-taught"}
_SLOTS = {"preset": "scenes-cpu", "image_size": 8, "num_slots": 2, "slot_width": 4}
_SMALL = _SLOTS | {"encoder_width": 4, "decoder_width": 4}
_SPACES = {"widths": (4,), "common_dim": 2, "salient_dim": 2}
_CONV = _SPACES | {"strides": (2,), "image_size": 8}
_FROZEN = {"image_size": 16, "num_slots": 3, "slot_width": 6, "decoder_width": 4}
SETTINGS = {
    "psa": _SMALL,
    "psa-blocks": {"preset": "additive", "image_size": 8, "encoder_width": 4}
    | {"decoder_width": 2, "fade_steps": 2},
    "psa-sprites": _SMALL | {"preset": "sprites-cpu", "slot_width": 8},
    "psa-vit": _FROZEN | {"preset": "photos-cpu", "backbone": "vit"},
    "psa-paste": _FROZEN | {"preset": "photos-paste-cpu", "backbone": "vit", "composites": 4},
    "psa-taught": {"preset": "objects", "labelled": "scenes.npz", "hold_out": 0},
    "coda": _SLOTS
    | {"encoder_width": 16, "slot_hidden": 4, "restarts": 1, "contrastive_warmup": 1},
    "sepclr": _SPACES,
    "sepclr-subtypes": _SPACES,
    "sepclr-attributes": _SPACES | {"attributes": "f2"},
    "sepclr-images": _CONV,
    "sepclr-volumes": _CONV,
    "sepclr-patches": _SPACES | {"preset": "patches", "backbone": "vit", "backbone_size": 16},
    "sta": {"image_size": 8, "latent": 3, "width": 4, "layers": 1, "fields": 2}
    | {"field_width": 2, "motion_width": 4},
    "sta-behaviour": {"fields": 2, "latent": 3, "frame_rate": 10},
    "sta-taught": {"latent": 3, "frame_rate": 10, "labels": "bouts.csv", "unlabelled": "taught"},
}
# A packed run takes the place of one that it shares its name with, whose checkpoints are large.
PACKED = {"sepclr-packed": "sepclr", "psa-taught": "psa-taught"}


def method_of(name):
    return METHODS[name.partition("-")[0]]


def inputs(name, folder):
    random, groups = np.random.default_rng(0), np.arange(24) % 2
    if name in {"sepclr-images", "sepclr-patches", "sepclr-volumes"}:
        shape = (1, 8, 8, 8) if name == "sepclr-volumes" else (8, 8, 3)
        return random.integers(256, size=(24, *shape)).astype(np.float32) / 255, groups
    if name in _WITHOUT_GRADIENTS:
        return Path("keypoints.csv")
    if name == "psa-taught":
        return Path("scenes.npz")
    if name == "sepclr-subtypes":
        return Path("cohort.csv")
    with np.load(folder / "inputs.npz") as arrays:
        if name.startswith("sepclr"):
            table = pd.DataFrame(arrays["table"]).add_prefix("f")
            return table.assign(group=["control", "case"] * (len(table) // 2))
        return arrays["clips" if name == "sta" else "images"]


def outputs(name, model, data):
    """Arrays that depend on every trained weight and on the run's preprocessing."""
    if name.startswith("sepclr"):
        found = {"codes": model.embed(data).drop(columns="id").to_numpy()}
        if name in PACKED:
            found["severity"] = sepclr.subtypes(model, data).patients["severity"].to_numpy()
        if name == "sepclr-subtypes":
            patients = sepclr.subtypes(model, data).patients
            found |= {key: patients[key].to_numpy(float) for key in ("subtype", "confidence")}
        return found
    if name.startswith("sta"):
        behaviour = name in _WITHOUT_GRADIENTS
        found = model.annotate(data, **{"frame_rate": 10} if behaviour else {})[0]
        film = {} if behaviour else {"film": model.traverse()}
        return {"probability": found.probability, "speed": found.speed} | film
    if name.startswith("psa") and model.config.recipe == "objects":
        with torch.no_grad():
            maps = model.net(torch.linspace(-2, 2, 16 * 16 * 4).view(1, 16, 16, 4))
        return {"foreground": maps.foreground, "calibration": model.net.calibration}
    if name == "psa-objects":
        features = model.cache.compute(torch.tensor(data[0]).permute(2, 0, 1), model.view)
        crops = model.model.working_photo(data[0])[None, :, :8, :8], head_tokens(features)[None]
        with torch.no_grad():
            maps = model.model(*crops, torch.eye(2, 3)[None])
        return {"maps": maps, "masks": model.find(features).masks}
    if name == "psa-blocks":
        latents = model.latents(data[:2])
        return {"latents": latents, "picture": model.generate(latents[:1])}
    masks, slots = model.find(
        model.cache.compute(torch.tensor(data[0]).permute(2, 0, 1), model.view)
    )
    found = {"masks": masks, "slots": slots}
    found |= {} if model.config.backbone else {"picture": model.generate(slots[None])}
    return found | ({"posterior": model.posterior.mean} if name == "psa" else {})


def small_pipeline(folder):
    """Stands in for the miniature, so that the run keeps its own copy."""
    import diffusers
    import transformers

    marks = {"<|startoftext|>": 0, "<|endoftext|>": 1}
    sizes = {"hidden_size": 4, "intermediate_size": 4, "max_position_embeddings": 4}
    layers = {
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    blocks = {"layers_per_block": 1, "norm_num_groups": 1}
    diffusers.StableDiffusionPipeline(
        diffusers.AutoencoderKL(block_out_channels=(2,), mid_block_add_attention=False, **blocks),
        transformers.CLIPTextModel(transformers.CLIPTextConfig(vocab_size=2, **sizes, **layers)),
        transformers.CLIPTokenizer(vocab=marks, merges=[], model_max_length=4),
        diffusers.UNet2DConditionModel(
            sample_size=8,
            block_out_channels=(4,),
            down_block_types=("CrossAttnDownBlock2D",),
            mid_block_type=None,
            up_block_types=("UpBlock2D",),
            cross_attention_dim=4,
            attention_head_dim=1,
            **blocks,
        ),
        diffusers.DDIMScheduler(clip_sample=False, steps_offset=1),
        *(None, None),
        requires_safety_checker=False,
    ).save_pretrained(folder)
    (folder / ".miniature").touch()
    return folder


def write_inputs():
    """Those that the working folder lacks."""
    import transformers

    torch.manual_seed(0)
    if not Path("inputs.npz").exists():
        clips = MovingDigits.bundled().draw(12, 3, 8, 0).frames.movedim(2, -1)
        np.savez_compressed(
            "inputs.npz",
            images=np.stack([Scenes(8, size=8).scene(index).image for index in range(8)]),
            table=np.random.default_rng(0).normal(size=(24, 3)).round(2),
            clips=(255 * clips).byte().numpy(),
        )
    if not Path("vit").exists():
        sizes = {"hidden_size": 4, "intermediate_size": 4, "image_size": 16, "patch_size": 4}
        config = transformers.ViTConfig(num_hidden_layers=2, num_attention_heads=1, **sizes)
        config.initializer_range = 0.5
        transformers.ViTModel(config, add_pooling_layer=False).save_pretrained("vit")
        statistics = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        Path("vit/preprocessor_config.json").write_text(json.dumps(statistics) + "\n")
    if not Path("keypoints.csv").exists():  # an animal that walks and wags its tail by turns
        time, random = np.arange(120), np.random.default_rng(0)
        walks = time // 20 % 2
        points = np.cumsum(2.0 * walks)[:, None] + [10, 0, -10] + random.normal(0, 0.2, (120, 3))
        sideways = np.outer((1 - walks) * 4 * np.sin(time), [0, 0, 1])
        columns = {}
        for number, point in enumerate(("nose", "back", "tail")):
            columns |= {f"{point}.x": points[:, number], f"{point}.y": sideways[:, number]}
        pd.DataFrame(columns).round(1).to_csv("keypoints.csv", index=False)
    if not Path("bouts.csv").exists():
        starts = np.arange(0, 10, 2)
        bouts = {"start": starts, "end": starts + 2, "label": np.resize(["wag", "walk"], 5)}
        pd.DataFrame(bouts).to_csv("bouts.csv", index=False)
    if not Path("scenes.npz").exists():
        Scenes(2).save("scenes.npz")
    if not Path("cohort.csv").exists():  # two subtypes, each far out in a feature of its own
        kind = np.arange(90) % 3
        values = np.random.default_rng(0).normal(size=(90, 3)) + 8 * np.diag([0, 1, 1])[kind]
        table = pd.DataFrame(values.round(2)).add_prefix("f")
        table.assign(group=np.where(kind, "case", "control")).to_csv("cohort.csv", index=False)


def add(name, folder):
    method, data = method_of(name), inputs(name, folder)
    if name in SETTINGS:
        gradients = {} if name in _WITHOUT_GRADIENTS else _GRADIENTS
        method.train(data, name, **_COMMON, **gradients, **SETTINGS[name])
    if name in PACKED:
        method.pack(PACKED[name], "packed", public_data=True)
        shutil.rmtree(name, ignore_errors=True)
        Path("packed").rename(name)
    record = Path(name, "config.json")
    record.write_text(record.read_text().replace(f"{folder}/", ""))
    found = outputs(name, method.load(name, device="cpu"), data)
    lists = {key: np.asarray(a, float).round(6).tolist() for key, a in found.items()}
    Path(f"{name}.json").write_text(json.dumps(lists) + "\n")
    for spare in ("report.html", ".lock", ".unbraid-lock"):  # `train` writes them again
        Path(name, spare).unlink(missing_ok=True)
    for spare in ("heatmaps", "figures"):
        shutil.rmtree(Path(name, spare), ignore_errors=True)
    if name == "psa-paste":  # its checkpoint is over a megabyte, and mostly zeros
        shutil.make_archive(f"{name}/checkpoints", "zip", f"{name}/checkpoints")
        shutil.rmtree(f"{name}/checkpoints")


def make(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(folder):
        write_inputs()
        torch.manual_seed(0)
        with mock.patch(
            "unbraid.coda.training.miniature", return_value=small_pipeline(Path(scratch))
        ):
            for name in (*SETTINGS, *PACKED):
                if not Path(f"{name}.json").exists():
                    shutil.rmtree(name, ignore_errors=True)
                    add(name, folder)


if __name__ == "__main__":
    make(FIXTURES / f"format-{FORMAT_VERSION}")
