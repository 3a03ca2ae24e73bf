"""Counts the memory of a contrastive step for each of coda's GPU presets, with fake tensors.

Run with `uv run python benchmarks/coda_memory.py`. It needs no GPU and no weights. The count is of
live tensors under 16-bit autocast: weights, Adam's state, gradients and activations.
"""

import weakref

import diffusers
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from unbraid import coda
from unbraid.coda.layers import Denoiser
from unbraid.coda.losses import Batch

FROZEN_BESIDE = 4 * (83_653_863 + 86_580_480)  # the VAE and DINOv2-base stay on the device


class Peak(TorchDispatchMode):
    """Follows the storage of every tensor that is made, until it is freed."""

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[int, int] = {}
        self.now = self.most = 0

    def follow(self, values: object) -> None:
        """Count the tensors among these."""
        for tensor in (leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)):
            storage = tensor.untyped_storage()
            if id(storage) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                self.now += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage))
        self.most = max(self.most, self.now)

    def _free(self, key: int) -> None:
        self.now -= self.live.pop(key)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.follow(result := function(*args, **kwargs or {}))
        return result


def count(config: coda.CODAConfig, step: int) -> float:
    """The peak of that step, in GB."""
    scheduler = diffusers.DDIMScheduler()
    with FakeTensorMode(allow_non_fake_inputs=True):
        unet = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
        if config.gradient_checkpointing:
            unet.enable_gradient_checkpointing()
        model = coda.build_model(config, 768, torch.empty(77, 768), Denoiser(unet, scheduler))
        trained, size = [p for p in model.parameters() if p.requires_grad], config.batch_size
        with Peak() as peak:
            peak.follow(list(model.parameters()))
            state = [torch.empty_like(p) for p in trained * 3]  # Adam's, and accumulated gradients
            batch = Batch(torch.empty(size, 768, 32, 32), torch.empty(size, 8, 64, 64))
            with torch.autocast("cpu", torch.bfloat16):
                losses = coda.Objective(model, config).train()(batch, step)
            losses.total.backward()
            del state
    return (peak.most + FROZEN_BESIDE) / 1e9


if __name__ == "__main__":
    coco = coda.PRESETS["coco"]
    print(f"coco, before the contrastive term: {count(coco, 0):.1f} GB")
    rows = {name: coda.PRESETS[name] for name in ("finetune", "voc", "coco", "movi-c", "movi-e")}
    for name, config in (
        rows | {"coco, checkpointed": coco.replace(gradient_checkpointing=True)}
    ).items():
        print(f"{name}: {count(config, config.contrastive_warmup):.1f} GB", flush=True)
