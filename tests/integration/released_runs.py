"""The tiny runs that stand for each format version, and what they are asked.

After raising `FORMAT_VERSION`, run this file once to add that version's. Older ones never change.
"""

import contextlib
import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch

from unbraid import coda, psa, sepclr, sta
from unbraid.shared.training import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"
METHODS = {"psa": psa, "psa-blocks": psa, "coda": coda, "sepclr": sepclr, "sta": sta}


def inputs(name, folder):
    with np.load(folder / "inputs.npz") as arrays:
        if name == "sepclr":
            table = pd.DataFrame(arrays["table"]).add_prefix("f")
            return table.assign(group=["control", "case"] * (len(table) // 2))
        return arrays["clips" if name == "sta" else "images"]


def outputs(name, model, data):
    """Arrays that depend on every trained weight and on the run's preprocessing."""
    if name == "sepclr":
        return {"codes": model.embed(data).drop(columns="id").to_numpy()}
    if name == "sta":
        found = model.annotate(data)[0]
        return {"probability": found.probability, "speed": found.speed, "film": model.traverse()}
    if name == "psa-blocks":
        latents = model.latents(data[:2])
        return {"latents": latents, "picture": model.generate(latents[:1])}
    masks, slots = model.find(
        model.cache.compute(torch.tensor(data[0]).permute(2, 0, 1), model.view)
    )
    found = {"masks": masks, "slots": slots, "picture": model.generate(slots[None])}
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


def make(folder):
    from unbraid.shared.data import MovingDigits, Scenes

    folder.mkdir(parents=True)
    clips = MovingDigits.bundled().draw(12, 3, 8, 0).frames.movedim(2, -1)
    np.savez_compressed(
        folder / "inputs.npz",
        images=np.stack([Scenes(8, size=8).scene(index).image for index in range(8)]),
        table=np.random.default_rng(0).normal(size=(24, 3)).round(2),
        clips=(255 * clips).byte().numpy(),
    )
    slots = {"preset": "scenes-cpu", "image_size": 8, "num_slots": 2, "slot_width": 4}
    small = slots | {"encoder_width": 4, "decoder_width": 4}
    settings = {
        "psa": small,
        "psa-blocks": small | {"decoder": "additive", "decoder_width": 2, "fade_steps": 2},
        "coda": slots
        | {"encoder_width": 16, "slot_hidden": 4, "restarts": 1, "contrastive_warmup": 1},
        "sepclr": {"widths": (4,), "common_dim": 2, "salient_dim": 2},
        "sta": {"image_size": 8, "latent": 3, "width": 4, "layers": 1, "fields": 2}
        | {"field_width": 2, "motion_width": 4},
    }
    common = {"steps": 4, "batch_size": 4, "warmup_steps": 0, "device": "cpu", "precision": "fp32"}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(folder):
        torch.manual_seed(0)
        with mock.patch(
            "unbraid.coda.training.miniature", return_value=small_pipeline(Path(scratch))
        ):
            for name, method in METHODS.items():
                data = inputs(name, folder)
                method.train(data, name, **common, **settings[name])
                found = outputs(name, method.load(name, device="cpu"), data)
                lists = {key: np.asarray(a, float).round(6).tolist() for key, a in found.items()}
                Path(f"{name}.json").write_text(json.dumps(lists) + "\n")
                for spare in ("report.html", ".lock"):  # `train` writes them again
                    Path(name, spare).unlink(missing_ok=True)


if __name__ == "__main__":
    make(FIXTURES.resolve() / f"format-{FORMAT_VERSION}")
