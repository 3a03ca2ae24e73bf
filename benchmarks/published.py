"""A whole training step of each paper's preset, beside the same networks in plain PyTorch.

A step is both passes and the optimiser. PSA has its preset's batch, and the others a smaller one,
so that a CPU takes seconds. `coda` is left out, since its step is nearly all Stable Diffusion's.
"""

from collections.abc import Callable
from functools import partial

import torch
from measure import choose, compare
from plain_models import PlainPSA, PlainSepCLR, with_autograd_fields
from torch import Tensor, nn

from unbraid import psa, sepclr, sta
from unbraid.sepclr.data.batches import Batch
from unbraid.shared.data import Clips
from unbraid.shared.training import pick_precision

_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def step(
    module: nn.Module, loss: Callable[[], Tensor], precision: str = "fp32"
) -> Callable[[], None]:
    """One step of AdamW on the `loss` of `module`."""
    device = next(module.parameters()).device
    optimiser = torch.optim.AdamW(module.parameters(), 1e-5, fused=True)

    def work() -> None:
        with torch.autocast(device.type, _HALVES.get(precision), enabled=precision != "fp32"):
            total = loss()
        total.backward()
        optimiser.step()
        optimiser.zero_grad()

    return work


def our_steps(objective: nn.Module, batch: object, device: torch.device) -> dict[str, Callable]:
    """The preset's step in float32, and in the precision that `train` picks on this device."""
    objective.to(device)
    precisions = dict.fromkeys(["fp32", pick_precision("auto", device)])
    return {
        f"ours, {precision}": step(objective, lambda: objective(batch, 0).total, precision)
        for precision in precisions
    }


def clevr(device: torch.device, count: int = 32) -> None:
    """Probabilistic Slot Attention, and the same preset with plain slot attention."""
    images = torch.rand(count, 3, 64, 64, device=device)
    cached = images.contiguous(memory_format=torch.channels_last)  # as the loader gives them
    plain = PlainPSA().to(device)
    works = {"plain PyTorch, fp32": step(plain, partial(plain, images))}
    config = psa.PRESETS["clevr"]
    works |= our_steps(psa.Objective(psa.build_model(config), config), cached, device)
    config = config.replace(variant="sa")
    baseline = psa.Objective(psa.build_model(config), config)
    works["ours with SA, fp32"] = our_steps(baseline, cached, device)["ours, fp32"]
    compare(f"psa clevr, batch {count}", works, device, saved=False)


def digits(device: torch.device, count: int = 16) -> None:
    """SepCLR's two ResNets. Our step also draws the views, which the plain one is given."""
    config = sepclr.PRESETS["digits-on-cifar"]
    views = torch.rand(2, count, 3, config.view_size, config.view_size, device=device)
    plain = PlainSepCLR().to(device)
    works = {"plain PyTorch, fp32": step(plain, partial(plain, views))}
    objective = sepclr.Objective(sepclr.build_model(config, (3, 32, 32)), config, "images")
    batch = Batch(torch.rand(count, 3, 32, 32, device=device), count // 2, torch.empty(count, 0))
    works |= our_steps(objective, batch, device)
    compare(f"sepclr digits-on-cifar, batch {count}", works, device, saved=False)


def mnist(device: torch.device, count: int = 8) -> None:
    """STA, beside the same model with the derivatives of its fields taken by autograd."""
    config = sta.PRESETS["mnist"]
    frames = torch.rand(count, config.clip_steps + 1, 3, config.image_size, config.image_size)
    model = sta.build_model(config)
    model.adapt(frames)
    objective = sta.Objective(model, config)
    clips = Clips(frames.to(device))
    plain = with_autograd_fields(objective).to(device)
    works = {"autograd's Jacobians, fp32": step(plain, lambda: plain(clips, 0).total)}
    works |= our_steps(objective, clips, device)
    compare(f"sta mnist, batch {count}", works, device, saved=False)


if __name__ == "__main__":
    parts = {"clevr": clevr, "digits": digits, "mnist": mnist}
    names, place = choose(__doc__, list(parts))
    for chosen in names:
        parts[chosen](place)
