"""The ops and layers beside what they replace, forward plus backward. Run by `nox -s bench`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import baselines
import slot_attention
import torch
from measure import Work, choose, compare, in_turn, now, peak_bytes
from torch import Tensor, nn
from torch.nn import functional

from unbraid.psa import ProbabilisticSlotAttention
from unbraid.sepclr.losses import joint_entropy, uniformity
from unbraid.shared.encoders.layers import SlotAttention
from unbraid.shared.metrics import segmentation_scores
from unbraid.shared.ops import Backend, kernel_log_density, mixture_step, slot_attention_step
from unbraid.sta import HelmholtzFields
from unbraid.sta.losses import divergence_loss, hamilton_jacobi_loss

TAU = 0.5


def leaf(*shape: int) -> Tensor:
    """Standard normal values that need a gradient."""
    return torch.randn(shape, requires_grad=True)


def both_passes(function: Callable[[], Sequence[Tensor]], leaves: Iterable[Tensor]) -> Work:
    """`function`, then the gradients of a loss on all of its outputs."""
    wanted = list(leaves)
    return lambda: torch.autograd.grad(
        sum(out.square().sum() for out in function()), wanted, allow_unused=True
    )


def backends() -> dict[str, Backend]:
    """Ours, by name."""
    return {"fused": "fused"} | ({"triton": "triton"} if leaf().is_cuda else {"auto": "auto"})


def agree(ours: object, theirs: object) -> None:
    """A baseline that computed something else would prove nothing."""
    torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=1e-3, check_device=False)


def mixture(device: torch.device) -> None:
    """Three rounds of EM, whose keys are their values."""

    def rounds(mean: Tensor, tokens: Tensor, backend: Backend) -> Sequence[Tensor]:
        var, log_weight = torch.ones_like(mean), torch.zeros(mean.shape[:2])
        for _ in range(3):
            step = mixture_step(mean, var, log_weight, tokens, tokens, backend=backend)
            mean, var, log_weight = step.mean, step.var, (step.weight + 1e-8).log()
        return step

    for B, N, K, D in ((16, 4096, 7, 64), (32, 256, 7, 256), (8, 1024, 24, 256)):
        inputs = [(leaf(B, K, D) * D**-0.5).detach().requires_grad_(), leaf(B, N, D)]
        rows = {"the broadcast equation": "reference", **backends()}
        works = {n: both_passes(partial(rounds, *inputs, b), inputs) for n, b in rows.items()}
        compare(f"Three mixture steps {B, N, K, D}", works, device)


def layers(device: torch.device) -> None:
    """Whole layers of three rounds, with gradients for their weights and the tokens."""

    def ours(layer: nn.Module, tokens: Tensor, slots: int) -> Sequence[Tensor]:
        return layer(tokens, torch.randn(len(tokens), slots, tokens.shape[2]))[:1]

    for B, N, K, D in ((32, 256, 7, 256), (8, 1024, 7, 768)):
        tokens, theirs = leaf(B, N, D), slot_attention.SlotAttention(K, D, hidden_dim=D)
        rows = {
            "slot attention": SlotAttention(D, D, hidden=D),
            "PSA": ProbabilisticSlotAttention(D),
            "PSA-Proj": ProbabilisticSlotAttention(D, project=True),
        }
        works = {
            "the slot-attention package": both_passes(
                partial(lambda layer, x: [layer(x)], theirs, tokens), [tokens, *theirs.parameters()]
            )
        }
        for name, layer in rows.items():
            works[name] = both_passes(
                partial(ours, layer, tokens, K), [tokens, *layer.parameters()]
            )
        compare(f"Layers {B, N, K, D}", works, device)


def kernels(device: torch.device) -> None:
    """SepCLR's three kernel terms."""

    def codes(count: int) -> list[Tensor]:
        c, s = functional.normalize(torch.randn(count, 32)), 0.3 * torch.randn(count, 32)
        return [c.requires_grad_(), s.requires_grad_()]

    def ours(c: Tensor, s: Tensor) -> Tensor:
        return joint_entropy(c, s, TAU) + uniformity(c, TAU) + uniformity(s, TAU)

    few, many = codes(4096), codes(32_768)
    agree(ours(*few), baselines.kernel_terms(*few, TAU))
    works = {
        "cdist and pdist": both_passes(lambda: [baselines.kernel_terms(*few, TAU)], few),
        "ours": both_passes(lambda: [ours(*few)], few),
    }
    compare("k-JEM and both uniformities, N = 4,096", works, device)
    x = (0.2 * torch.randn(4096, 64)).requires_grad_()
    rows = {
        "cdist": partial(baselines.log_density, x, TAU),
        "ours": partial(kernel_log_density, x, tau=TAU),
    }
    agree(*(row() for row in rows.values()))
    densities = {name: both_passes(lambda row=row: [row()], [x]) for name, row in rows.items()}
    compare("kernel_log_density, N = 4,096, D = 64", densities, device)
    work, start = both_passes(lambda: [ours(*many)], many), now()
    work()
    seconds = now() - start
    print(f"  {'ours, N = 32,768':<42}{1e3 * seconds:9.1f}{peak_bytes(work, device) / 1e6:17.1f}")


def scores(device: torch.device) -> None:
    """FG-ARI, mBO and mIoU of eight images, each with ten objects and eleven slots."""

    def blobs() -> Tensor:
        smooth = functional.interpolate(torch.randn(8, 11, 8, 8), 512, mode="bicubic")
        return smooth.max(1).indices

    truth, prediction = blobs(), blobs()
    works = {
        "one-hot masks": partial(baselines.segmentation_scores, truth, prediction),
        "ours": partial(segmentation_scores, truth, prediction, protocol="standard"),
    }
    agree(torch.stack(works["ours"]()), works["one-hot masks"]())
    compare("Segmentation scores, 8 images of 512 px", works, device)


def fields(device: torch.device) -> None:
    """STA's fields and both PDE terms, along 32 paths of 8 steps."""
    model, z = HelmholtzFields(3, 324, 256, horizon=8), leaf(32 * 8, 324)
    t, active = torch.arange(8.0).repeat(32), torch.ones(32 * 8, 3)

    def terms(evaluate: Callable[[Tensor, Tensor], Sequence[Tensor]]) -> Sequence[Tensor]:
        values = evaluate(z, t)
        return [*values[:3], divergence_loss(values), hamilton_jacobi_loss(values, active)]

    rows = {"autograd Jacobians": partial(baselines.field_values, model), "ours": model}
    with torch.no_grad():
        agree(*(evaluate(z[:4], t[:4]) for evaluate in rows.values()))
    leaves = [z, *model.parameters()]
    works = {name: both_passes(partial(terms, row), leaves) for name, row in rows.items()}
    compare("STA's fields, latent 324, K = 3", works, device, saved=False)  # torch.func bars it


def one_call(op: str, B: int, N: int, K: int, D: int) -> tuple[Work, float, float]:
    """Both passes of one op, with the fewest operations and bytes that they could take.

    The slot ops need 6 and 12 products of B·N·K·D, read the tokens twice and write their gradient.
    The density needs each pair's product in both passes, and two more for the gradient.
    """
    if op == "kernel_log_density":
        x = (0.2 * torch.randn(N, D)).requires_grad_()
        return both_passes(lambda: [kernel_log_density(x, tau=TAU)], [x]), 4 * N * N * D, 12 * N * D
    inputs = q, x = [(leaf(B, K, D) * D**-0.5).detach().requires_grad_(), leaf(B, N, D)]
    moved = 4 * B * N * (3 * D + 2 * K)
    if op == "slot_attention_step":
        work = both_passes(lambda: slot_attention_step(q, x, x)[:1], inputs)
        return work, 12 * B * N * K * D, moved
    others = torch.ones(B, K, D), torch.zeros(B, K)
    return (
        both_passes(lambda: mixture_step(q, *others, x, x)[:3], inputs),
        24 * B * N * K * D,
        moved,
    )


def limits(device: torch.device) -> None:
    """Each op's share of the machine's limit, and its time on ten times the tokens."""
    side = 8192 if device.type == "cuda" else 2048
    a, product = torch.randn(2, side, side)
    source, copy = torch.randn(2, 1 << 26)
    maps = torch.randn(8, 32, 32, 256).permute(0, 3, 1, 2)
    filters = torch.randn(256, 3, 3, 256).permute(0, 3, 1, 2)
    works = {
        "mm": partial(torch.mm, a, a, out=product),
        "conv": partial(functional.conv2d, maps, filters, padding=1),  # faster on AMD processors
        "copy": partial(copy.copy_, source),
    }
    best = in_turn(works)
    mm_flops = 2 * side**3
    conv_flops = 2 * maps.numel() * filters[0].numel()
    rate = max(mm_flops / best["mm"], conv_flops / best["conv"])
    bandwidth = 2 * source.nbytes / best["copy"]
    print(f"\nMatrix products: {rate / 1e9:.0f} GFLOP/s. Copies: {bandwidth / 1e9:.1f} GB/s.")
    print(f"{'One call (B, N, K, D)':<44}{'ms':>9}  share of the limit      10 N takes")
    for op, (B, N, K, D) in (
        ("slot_attention_step", (8, 1024, 7, 64)),
        ("slot_attention_step", (32, 256, 7, 256)),
        ("mixture_step", (8, 1024, 7, 64)),
        ("mixture_step", (32, 256, 7, 256)),
        ("mixture_step", (8, 1024, 24, 256)),
        ("kernel_log_density", (1, 4096, 1, 64)),
    ):
        work, operations, moved = one_call(op, B, N, K, D)
        pair = {"once": work, "tenfold": one_call(op, B, 10 * N, K, D)[0]}
        if op == "kernel_log_density":  # N² by itself, so the queries grow and y stays
            y = 0.2 * torch.randn(N, D)
            for name, x in (("once", leaf(N, D)), ("tenfold", leaf(10 * N, D))):
                pair[name] = both_passes(
                    partial(lambda x, y: [kernel_log_density(0.2 * x, y, tau=TAU)], x, y), [x]
                )
        seconds, growth = in_turn({"alone": work})["alone"], in_turn(pair)
        floor, bound = max((operations / rate, "products"), (moved / bandwidth, "memory"))
        print(
            f"  {f'{op} {B, N, K, D}':<42}{1e3 * seconds:9.1f}{floor / seconds:7.0%} of {bound:<14}"
            f"{growth['tenfold'] / growth['once']:6.1f}x",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mixture, layers, kernels, scores, fields, limits)}
    names, place = choose(__doc__, list(parts))
    torch.manual_seed(0)
    if place.type != "cpu":
        torch.set_default_device(place)
    for chosen in names:
        parts[chosen](place)
