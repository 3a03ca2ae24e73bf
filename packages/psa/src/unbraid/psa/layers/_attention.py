"""Layers that turn an image's tokens into slots."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.psa.layers._mixture import Mixture
from unbraid.psa.layers._start import start_from_tokens
from unbraid.shared.encoders.layers import SlotAttention, SlotUpdate, fill_padding, token_shares
from unbraid.shared.errors import InputError
from unbraid.shared.ops import Backend, mixture_step

Start = Literal["moments", "noise", "learned", "tokens"]

_EPS = 1e-8  # keeps an empty slot, and the gradient of a constant dimension, finite
_MANY_TOKENS = 128  # from here on a convolution is the quicker product
_SOFT_SHARE = 3 / 7  # of the annealing, in which β stays at its least


class ProbabilisticSlotAttention(nn.Module):
    """Fits a Gaussian mixture to each image's tokens z by rounds of EM that gradients flow through.

        A[n, j] ∝ π[j] Normal(Wk z[n]; Wq μ[j], σ²[j])
        μ[j], σ²[j] = mean and variance of Wv z under A[:, j]        π[j] = mean of A[:, j]

    Kori et al. (2024), https://arxiv.org/abs/2406.07141. Tokens are `(B, N, D)`, and slots
    `(B, K, D)`. Two defaults differ from the paper's text, without which the layer often fails to
    learn: `start="noise", tie=False` undoes them.

    Args:
        width: D, of tokens and slots alike.
        num_slots: K, when no noise is given.
        iterations: Rounds of EM.
        project: Learn the projections, as PSA-Proj does. They start as the identity.
        tie: Set Wk = Wq Wv, which keeps each slot's Gaussian on its own keys.
        projection_rate: How fast the projections learn, beside other weights.
        start: `moments` draws μ from a Gaussian with the mean and variance of the image's own
            values, and takes σ² from it too; `noise` draws μ from N(0, I) with σ² = 1; `learned`
            learns that Gaussian and σ²; `tokens` starts from groups of the image's tokens.
        refine: Pass μ through a GRU and an MLP after each round.
        var_floor: Added to σ². The default suits tokens of unit variance, as a layer norm gives.
        backend: Which implementation of `mixture_step` to run. `reference` exports to ONNX.

    Examples:
        >>> layer = ProbabilisticSlotAttention(8, num_slots=5)
        >>> layer(torch.randn(2, 64, 8)).attention.shape
        torch.Size([2, 64, 5])
    """

    def __init__(
        self,
        width: int,
        num_slots: int = 7,
        *,
        iterations: int = 3,
        project: bool = False,
        tie: bool = True,
        projection_rate: float = 0.1,
        start: Start = "moments",
        refine: bool = False,
        var_floor: float = 0.1,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        _check_counts(num_slots, iterations)
        if start not in get_args(Start):
            raise InputError(
                f"start cannot be {start!r}. Choose from {', '.join(get_args(Start))}."
            )
        self.width = width
        self.num_slots = num_slots
        self.iterations = iterations
        self.start = start
        self.var_floor = var_floor
        self.backend = backend
        self.query = _Projection(width, projection_rate) if project else nn.Identity()
        self.key = _Projection(width, projection_rate) if project and not tie else None
        self.value = _Projection(width, projection_rate) if project else nn.Identity()
        self.update = SlotUpdate(width, 2 * width) if refine else None
        if start == "learned":
            self.start_mean = nn.Parameter(torch.zeros(width))
            self.start_log_scale = nn.Parameter(torch.zeros(width))
            self.start_log_var = nn.Parameter(torch.zeros(width))

    def forward(
        self,
        tokens: Tensor,
        noise: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        beta: float = 1.0,
    ) -> Mixture:
        """Fit each image's mixture.

        Args:
            tokens: `(B, N, D)`.
            noise: Standard normal, `(B, K, D)`. It sets K. By default it is drawn here.
            mask: `(B, N)`: True for real tokens, and False for padding, which is ignored.
            beta: Anneals the E-step, to A ∝ π Normal^β. See `annealed_beta`.

        Returns:
            `mean` and `var` `(B, K, D)`, `weight` `(B, K)` and `attention` `(B, N, K)`. They are
            computed in float32 or better, and under autocast they stay so.
        """
        noise = _checked_noise(tokens, noise, self.num_slots, self.width)
        given = torch.promote_types(tokens.dtype, noise.dtype)
        # Distances between tokens and means need more digits than half precision has.
        working = torch.promote_types(given, torch.float32)
        with torch.autocast(tokens.device.type, enabled=False):
            mixture = self._fit(tokens.to(working), noise.to(working), mask, beta)
        if torch.is_autocast_enabled(tokens.device.type):
            return mixture
        return Mixture(*(part.to(given) for part in mixture))

    def _fit(self, tokens: Tensor, noise: Tensor, mask: Tensor | None, beta: float) -> Mixture:
        if mask is not None:
            tokens = fill_padding(tokens, mask)
        values = self.value(tokens)
        keys = self.query(values) if self.key is None else self.key(tokens)
        mean, var = self._first_gaussians(values, noise, mask)
        log_weight = noise.new_zeros(noise.shape[:2])
        for _ in range(self.iterations):
            if beta != 1:
                # Normal^β is a Gaussian of variance σ² / β, times a factor for each slot.
                log_weight = log_weight + (1 - beta) / 2 * var.log().sum(-1)
                var = var / beta
            mixture = self._em_round(self.query(mean), var, log_weight, keys, values, mask)
            mean = mixture.mean if self.update is None else self.update(mixture.mean, mean)
            var = mixture.var
            log_weight = (mixture.weight + _EPS).log()
        return mixture._replace(mean=mean)

    def _first_gaussians(
        self, values: Tensor, noise: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The μ and σ² that EM starts from, each `(B, K, D)`."""
        if self.start == "moments":
            mean, var = self._token_moments(values, mask)
            return mean + var.sqrt() * noise, (var + self.var_floor).expand_as(noise)
        if self.start == "tokens":
            shares = start_from_tokens(values, noise[:, 0], noise.shape[1], mask)
            return shares @ values, torch.full_like(noise, self.var_floor)
        if self.start == "learned":
            mean = self.start_mean + self.start_log_scale.exp() * noise
            return mean, self.start_log_var.exp().to(noise.dtype).expand_as(noise)
        return noise, torch.ones_like(noise)

    def _token_moments(self, values: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The mean and the positive variance of each image's values, each `(B, 1, D)`."""
        if mask is not None:
            mean, var = _moments(values, token_shares(torch.ones_like(values[..., :1]), mask, _EPS))
            return mean, var + _EPS
        # A mixture of one slot has those moments, and the op is three times as fast as torch.
        guess = values[:, :1].detach()
        ones = torch.ones_like(guess)
        step = mixture_step(
            guess, ones, ones[..., 0], values, values, var_floor=_EPS, backend=self.backend
        )
        return step.mean, step.var

    def _em_round(
        self,
        queries: Tensor,
        var: Tensor,
        log_weight: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None,
    ) -> Mixture:
        step = mixture_step(
            queries, var, log_weight, keys, values, var_floor=self.var_floor, backend=self.backend
        )
        if mask is None:
            return Mixture(*step)
        # The op's E-step holds for each token alone, but its M-step has counted the padding.
        attention = step.responsibilities * mask[..., None]
        mean, var = _moments(values, token_shares(attention, mask, _EPS))
        return Mixture(mean, var + self.var_floor, _mixing_weights(attention), attention)


class PlainSlotAttention(nn.Module):
    """Slot attention as a `Mixture` of points: σ² is 0, and π is each slot's share of attention.

        A = softmax over slots of (Wk z) · (Wq s) / √D        s ← GRU(mean of Wv z under A, s)

    Locatello et al. (2020), https://arxiv.org/abs/2006.15055.

    Args:
        width: D, of tokens `(B, N, D)` and slots `(B, K, D)` alike.
        num_slots: K, when no noise is given.
        iterations: Rounds of attention.
        backend: Which implementation of `slot_attention_step` to run. `reference` exports to ONNX.

    Examples:
        >>> PlainSlotAttention(8, num_slots=5)(torch.randn(2, 64, 8)).mean.shape
        torch.Size([2, 5, 8])
    """

    def __init__(
        self, width: int, num_slots: int = 7, *, iterations: int = 3, backend: Backend = "auto"
    ) -> None:
        super().__init__()
        _check_counts(num_slots, iterations)
        self.width = width
        self.num_slots = num_slots
        self.layer = SlotAttention(width, width, iterations=iterations, backend=backend)

    def forward(
        self, tokens: Tensor, noise: Tensor | None = None, *, mask: Tensor | None = None
    ) -> Mixture:
        """Group each image's tokens.

        Args:
            tokens: `(B, N, D)`.
            noise: Standard normal, `(B, K, D)`. It sets K. By default it is drawn here.
            mask: `(B, N)`: True for real tokens, and False for padding, which is ignored.

        Returns:
            The slots as `mean` `(B, K, D)`, a `var` of 0, `weight` `(B, K)` and `attention`
            `(B, N, K)`.
        """
        noise = _checked_noise(tokens, noise, self.num_slots, self.width)
        slots, attention = self.layer(tokens, noise, mask)
        return Mixture(slots, torch.zeros_like(slots), _mixing_weights(attention), attention)


def annealed_beta(progress: float, width: int) -> float:
    """The β of `ProbabilisticSlotAttention` in training: 1 / √D at first, then rising to 1.

    It is our addition to Kori et al. (2024), https://arxiv.org/abs/2406.07141. A new encoder's
    tokens differ mostly by position, and an exact E-step would harden on that.

    Args:
        progress: From 0 at the first step to 1 where annealing ends, best at 70% of the steps.
        width: D.

    Returns:
        β, which is 1 from a `progress` of 1 on.

    Examples:
        >>> [annealed_beta(progress, 64) for progress in (0, 0.4, 1, 2)]
        [0.125, 0.125, 1.0, 1.0]
    """
    left = (1 - progress) / (1 - _SOFT_SHARE)
    return math.pow(width, -0.5 * min(max(left, 0), 1))


class _Projection(nn.Module):
    """W = I + rate Δ, so that Adam moves it `rate` times as fast as other weights."""

    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.change = nn.Parameter(torch.zeros(width, width))

    def forward(self, x: Tensor) -> Tensor:
        identity = torch.eye(len(self.change), device=x.device, dtype=x.dtype)
        weight = identity + self.rate * self.change.to(x.dtype)
        if (
            not x.is_cpu
            or x.ndim != 3
            or torch.compiler.is_compiling()
            or x.shape[1] < _MANY_TOKENS
        ):
            return functional.linear(x, weight)
        # As a convolution the product goes to oneDNN, which on AMD's CPUs is well ahead of MKL.
        return functional.conv2d(x[:, None].movedim(-1, 1), weight[..., None, None]).flatten(2).mT


def _moments(values: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance `(B, K, D)` of `values` `(B, N, D)` under `shares` `(B, N, K)`."""
    origin = values.detach().mean(1, keepdim=True)  # E[x²] - E[x]² cancels badly far from 0
    centred = values - origin
    mean = shares.mT @ centred
    var = shares.mT @ centred.square() - mean.square()
    return origin + mean, var.clamp_min(0)


def _mixing_weights(attention: Tensor) -> Tensor:
    """π `(B, K)`: each slot's share of the `attention` `(B, N, K)`, in which padding has none."""
    return functional.normalize(
        attention.mean(1), p=1, dim=-1, eps=torch.finfo(attention.dtype).tiny
    )


def _check_counts(num_slots: int, iterations: int) -> None:
    if num_slots < 1 or iterations < 1:
        raise InputError("num_slots and iterations should each be at least 1.")


def _checked_noise(tokens: Tensor, noise: Tensor | None, num_slots: int, width: int) -> Tensor:
    """Check the shapes of a layer's inputs, and draw the noise if none is given."""
    if tokens.ndim != 3 or tokens.shape[2] != width:
        raise InputError(f"tokens should be (B, N, {width}), not {tuple(tokens.shape)}.")
    batch = tokens.shape[0]
    if noise is None:
        return torch.randn(batch, num_slots, width, dtype=tokens.dtype, device=tokens.device)
    if noise.ndim != 3 or noise.shape[0] != batch or noise.shape[2] != width:
        raise InputError(f"noise should be ({batch}, K, {width}), not {tuple(noise.shape)}.")
    return noise
