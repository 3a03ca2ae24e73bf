"""A text-to-image pipeline of 32 px, pretrained on generated scenes in a few minutes.

It has Stable Diffusion's classes and layout, so that it goes through the same code.
"""

import itertools
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor, nn
from torch.nn import functional

from unbraid.coda.config import MINIATURE
from unbraid.coda.layers import Denoiser
from unbraid.coda.layers._denoiser import Condition
from unbraid.shared.cache import cache_folder, writing_cache
from unbraid.shared.config import TrainConfig
from unbraid.shared.data import Scene, Scenes
from unbraid.shared.hub import quiet_logging
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.shared.training import Epochs, Losses, Run, fit, seeded

_COLOURS = ("red", "green", "blue", "yellow", "magenta", "cyan")
_SHAPES = ("disc", "square", "triangle")
_SIDE = 32  # of a picture, in pixels
_PLACES = 16  # columns and rows that a word can name
_WIDTH = 32  # of a prompt's tokens
_PROMPT = 8  # tokens
_SCENES_SEED = 500  # no scene of the demo's is among these
_EMPTY_SHARE = 0.1  # of the captions, which classifier-free guidance needs
_MARKER = ".miniature"

CANNOT_DRAW_PHOTOS = (
    "The miniature pipeline has only seen flat shapes at 32 px, so it cannot draw photos and "
    "teaches the slots little about them. Editing photos needs Stable Diffusion and a GPU."
)


@dataclass(frozen=True)
class Recipe:
    """How long the miniature is pretrained. Its text names the cache entry."""

    scenes: int = 8192
    vae_steps: int = 1500
    unet_steps: int = 2000
    version: int = 1  # raise this when the networks or the captions change


RECIPE = Recipe()


@on_main
def miniature(device: str = "auto") -> Path:
    """The miniature's folder in the cache. It is pretrained first, if it is not there."""
    root = cache_folder("coda")
    folder = root / "-".join(map(str, ("miniature", *vars(RECIPE).values())))
    work = folder.with_suffix(".partial")
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            log.info(f"Pretraining the miniature pipeline, once. It is kept in {folder}.")
            import transformers

            pipeline = _pretrain(RECIPE, work, device)
            with writing_cache(root), quiet_logging(transformers.logging):
                pipeline.save_pretrained(work / "pipeline")
                (work / "pipeline" / _MARKER).touch()
                (work / "pipeline").rename(folder)
            shutil.rmtree(work)
    return folder


def is_miniature(pipeline: str) -> bool:
    """Whether `pipeline` names the miniature, or a copy of it."""
    return pipeline == MINIATURE or Path(pipeline, _MARKER).exists()


def caption(scene: Scene) -> str:
    """A word per object, such as `red-disc@3,12`: its colour, shape, column and row of 16."""
    words = []
    for x, y, _, shape, *colour in scene.factors:
        tint = np.abs(Scenes.COLOURS / 255 - colour).sum(1).argmin()
        words.append(_word(tint, int(shape), int(x * _PLACES), int(y * _PLACES)))
    return " ".join(words)


def _word(colour: int, shape: int, x: int, y: int) -> str:
    return f"{_COLOURS[colour]}-{_SHAPES[shape]}@{x},{y}"


def untrained_pipeline() -> Any:
    """The miniature's parts, with random weights."""
    import diffusers
    import transformers

    tokenizer, text_encoder = _text_parts(transformers)
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        block_out_channels=(8, 16, 32),
        layers_per_block=1,
        norm_num_groups=1,
        sample_size=_SIDE,
        scaling_factor=1.0,
        mid_block_add_attention=False,
    )
    unet = diffusers.UNet2DConditionModel(
        sample_size=_SIDE // 4,
        down_block_types=("CrossAttnDownBlock2D",),
        mid_block_type=None,
        up_block_types=("CrossAttnUpBlock2D",),
        block_out_channels=(32,),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=_WIDTH,
        attention_head_dim=2,
        use_linear_projection=True,
    )
    scheduler = diffusers.DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
        clip_sample=False,
        steps_offset=1,
    )
    with quiet_logging(diffusers.utils.logging), quiet_logging(transformers.logging):
        return diffusers.StableDiffusionPipeline(
            vae, text_encoder, tokenizer, unet, scheduler, None, None, requires_safety_checker=False
        )


@torch.no_grad()
def _text_parts(transformers: Any) -> tuple[Any, Any]:
    """A CLIP tokenizer and text encoder, which is never trained.

    A word's embedding is a fixed linear code of its meaning, so that the U-Net can learn to read
    words that it has hardly seen.
    """
    marks = {"<|startoftext|>": 0, "<|endoftext|>": 1}
    tokenizer = transformers.CLIPTokenizer(vocab=marks, merges=[], model_max_length=_PROMPT)
    sizes = len(_COLOURS), len(_SHAPES), _PLACES, _PLACES
    meanings = list(itertools.product(*map(range, sizes)))
    tokenizer.add_tokens([_word(*meaning) for meaning in meanings])
    settings = transformers.CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=_WIDTH,
        intermediate_size=_WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=_PROMPT,
        bos_token_id=0,
        eos_token_id=1,
        pad_token_id=1,
    )
    encoder = transformers.CLIPTextModel(settings).eval()
    parts = torch.tensor(meanings)
    angles = (parts[:, 2:, None] * torch.tensor([1, 2, 4]) * math.pi / _PLACES).flatten(1)
    kinds = [2 * functional.one_hot(parts[:, i]) for i in (0, 1)]
    codes = torch.cat([*kinds, angles.sin(), angles.cos()], 1)
    mixing = nn.init.orthogonal_(torch.empty(codes.shape[1], _WIDTH), gain=8)
    table = encoder.get_input_embeddings().weight
    table.normal_(std=4)
    table[len(marks) :] = codes @ mixing
    return tokenizer, encoder


class _VaeObjective(nn.Module):
    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.vae = vae

    def forward(self, images: Tensor, step: int) -> Losses:
        latent = self.vae.encode(images).latent_dist
        error = functional.mse_loss(self.vae.decode(latent.sample()).sample.float(), images)
        # Left alone, so small a VAE settles on two of the three dimensions of colour.
        colour = functional.mse_loss(latent.mean[:, :3], 2 * functional.avg_pool2d(images, 4) + 1)
        return Losses(error + colour + 1e-5 * latent.kl().mean(), {"error": error})


class _UNetObjective(nn.Module):
    """Trains the whole U-Net, so it holds it beside the `Denoiser` that would hide it."""

    def __init__(self, unet: Any, scheduler: Any) -> None:
        super().__init__()
        self.denoiser = Denoiser(unet, scheduler)
        self.unet = unet.requires_grad_()

    def forward(self, batch: tuple[Tensor, Tensor], step: int) -> Losses:
        clean, tokens = batch
        # The prompt matters most under heavy noise, so timesteps are sampled towards that end.
        late = torch.rand(len(clean), device=clean.device).sqrt()
        timesteps = (late * (len(self.denoiser.alphas_cumprod) - 1)).round().long()
        noised = self.denoiser.add_noise(clean, timesteps, torch.randn_like(clean))
        attention_mask = tokens.new_ones(tokens.shape[:2], dtype=torch.bool)
        predicted = self.denoiser(noised.latents, timesteps, Condition(tokens, attention_mask))
        return Losses(functional.mse_loss(predicted, noised.target), {})


def _fit(
    objective: nn.Module, batches: Callable[[int], Any], config: TrainConfig, folder: Path
) -> None:
    """Train, or go on from where an interrupted call stopped."""
    with Run.start(folder, "coda", config, metadata={"data": {"fingerprint": ""}}) as run:
        fit(objective, batches, config, run)
    objective.cpu().eval()


def _pretrain(recipe: Recipe, work: Path, device: str) -> Any:
    with seeded(0):
        pipeline = untrained_pipeline()
    source = Scenes(recipe.scenes, size=_SIDE, objects=(0, 4), seed=_SCENES_SEED)
    scenes = [source.scene(index) for index in range(len(source))]
    images = torch.from_numpy(np.stack([scene.image for scene in scenes])).movedim(-1, 1)
    config = TrainConfig(device=device, precision="fp32", learning_rate=4e-3, warmup_steps=30)

    order = Epochs(len(scenes), 8, 0)
    _fit(
        _VaeObjective(pipeline.vae.to(memory_format=torch.channels_last)),
        lambda number: images[order(number)] / 127.5 - 1,
        config.replace(steps=recipe.vae_steps, batch_size=8),
        work / "vae",
    )
    with torch.no_grad():
        # Like Stable Diffusion's, the posterior has to be nearly a point: the U-Net sees its mean.
        pipeline.vae.quant_conv.weight[4:] = 0
        pipeline.vae.quant_conv.bias[4:] = -12
        parts = [pipeline.vae.encode(p / 127.5 - 1).latent_dist.mean for p in images.split(32)]
        latents = torch.cat(parts)
        scale = 1 / float(latents.var((0, 2, 3)).mean().sqrt())
        pipeline.vae.register_to_config(scaling_factor=scale)
        empty = np.random.default_rng(0).random(len(scenes)) < _EMPTY_SHARE
        captions = ["" if no else caption(scene) for scene, no in zip(scenes, empty, strict=True)]
        ids = pipeline.tokenizer(captions, padding="max_length", return_tensors="pt").input_ids
        prompts = pipeline.text_encoder(ids).last_hidden_state

    pairs = Epochs(len(scenes), 32, 1)
    _fit(
        _UNetObjective(pipeline.unet, pipeline.scheduler),
        lambda number: (scale * latents[pairs(number)], prompts[pairs(number)]),
        config.replace(steps=recipe.unet_steps),
        work / "unet",
    )
    for network in (pipeline.vae, pipeline.unet):
        network.to(memory_format=torch.contiguous_format)
    return pipeline
