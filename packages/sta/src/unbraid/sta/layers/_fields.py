"""K vector fields, each a potential's gradient plus a rotational part, in closed form."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_FIRST_SIZE = 0.01  # of the output weights, so that a new field hardly moves z
_DRIFT_GAIN = 10.0  # lets ∂u/∂t keep up with ½‖∇u‖², which grows faster than one weight can


class FieldValues(NamedTuple):
    """All K fields at some points. The vectors are `(..., K, d)`, and the rest `(..., K)`."""

    gradient: Tensor
    """∇u."""
    rotation: Tensor
    """r."""
    laplacian: Tensor
    """∇·∇u."""
    divergence: Tensor
    """∇·r."""
    rate: Tensor
    """∂u/∂t."""


class HelmholtzFields(nn.Module):
    """v_k(z, t) = ∇u_k(z, t) + r_k(z), with t in steps.

        u = wᵀ log cosh(A z + b + c t / horizon) + ½ zᵀ S z + pᵀ z + q t
        r = Vᵀ tanh(U z + e) + Mᵀ z

    S and M are the symmetric and skew parts of one matrix. Everything runs in the parameters'
    precision, under autocast too, since errors add up along a path.

    Song et al. (2025), https://arxiv.org/abs/2410.05564. Points are `(..., d)`.

    Args:
        count: K.
        latent: d, the size of z.
        width: Hidden units of each u and each r.
        horizon: The steps in a training clip.

    Examples:
        >>> fields = HelmholtzFields(3, 8, width=16, horizon=4)
        >>> fields.follow(torch.randn(2, 8), moves=torch.ones(2, 4, 3)).shape
        torch.Size([2, 5, 8])
    """

    def __init__(self, count: int, latent: int, width: int, horizon: int = 1) -> None:
        super().__init__()
        self.horizon = horizon

        def weights(*shape: int, size: float) -> nn.Parameter:
            return nn.Parameter(size * torch.randn(count, *shape))

        self.potential_in = weights(width, latent, size=latent**-0.5)
        self.potential_bias = weights(width, size=0)
        self.potential_time = weights(width, size=0)
        self.potential_out = weights(width, size=_FIRST_SIZE)
        self.rotation_in = weights(width, latent, size=latent**-0.5)
        self.rotation_bias = weights(width, size=0)
        self.rotation_out = weights(width, latent, size=_FIRST_SIZE * width**-0.5)
        self.linear = weights(latent, latent, size=_FIRST_SIZE * latent**-0.5)
        self.slope = weights(latent, size=_FIRST_SIZE)
        self.drift = weights(size=0)

    def _halves(self) -> tuple[Tensor, Tensor]:
        return (self.linear + self.linear.mT) / 2, (self.linear - self.linear.mT) / 2

    def _inner(self, z: Tensor, t: Tensor) -> Tensor:
        shift = self.potential_bias + self.potential_time * t[..., None, None] / self.horizon
        return torch.einsum("...d,khd->...kh", z, self.potential_in) + shift

    def potential(self, z: Tensor, t: Tensor) -> Tensor:
        """The potential u of every field.

        Args:
            z: Points, `(..., d)`.
            t: Times in steps, which broadcast to `(...)`.

        Returns:
            `(..., K)`.
        """
        inner = self._inner(z, t)
        bends = (torch.logaddexp(inner, -inner) - math.log(2)) * self.potential_out
        bowl = torch.einsum("...d,kde,...e->...k", z, self.linear, z) / 2
        return bends.sum(-1) + bowl + z @ self.slope.T + _DRIFT_GAIN * self.drift * t[..., None]

    def forward(self, z: Tensor, t: Tensor) -> FieldValues:
        """Both parts of every field, and their derivatives.

        Args:
            z: Points, `(..., d)`.
            t: Times in steps, which broadcast to `(...)`.

        Returns:
            ∇u and r `(..., K, d)`; ∇·∇u, ∇·r and ∂u/∂t `(..., K)`.
        """
        with torch.autocast(z.device.type, enabled=False):
            z = z.to(self.linear.dtype)
            symmetric, skew = self._halves()
            bent = self._inner(z, t).tanh()
            turned = torch.einsum("...d,khd->...kh", z, self.rotation_in) + self.rotation_bias
            turned = turned.tanh()
            pulls = bent * self.potential_out
            curvatures = self.potential_out * self.potential_in.square().sum(-1)
            return FieldValues(
                gradient=torch.einsum("...kh,khd->...kd", pulls, self.potential_in)
                + torch.einsum("...d,kde->...ke", z, symmetric)
                + self.slope,
                rotation=torch.einsum("...kh,khd->...kd", turned, self.rotation_out)
                + torch.einsum("...d,kde->...ke", z, skew),
                laplacian=((1 - bent.square()) * curvatures).sum(-1)
                + self.linear.diagonal(dim1=1, dim2=2).sum(-1),
                divergence=(
                    (1 - turned.square()) * (self.rotation_in * self.rotation_out).sum(-1)
                ).sum(-1),
                rate=(pulls * self.potential_time).sum(-1) / self.horizon
                + _DRIFT_GAIN * self.drift,
            )

    def follow(self, z: Tensor, moves: Tensor) -> Tensor:
        """Follow z_t = z_{t-1} + Σ_k g_t^k v_k.

        Past the horizon, time stands still. A step is two matrix products, whatever K is.

        Args:
            z: The start, `(B, d)`.
            moves: g: `(B, T, K)`, or `(B, T, K, 2)` for ∇u and r apart.

        Returns:
            The path, `(B, T + 1, d)`.
        """
        with torch.autocast(z.device.type, enabled=False):
            z = z.to(self.linear.dtype)
            moves = moves.to(self.linear.dtype)
            moves = (moves[..., None] if moves.ndim == 3 else moves).expand(-1, -1, -1, 2)
            count, width = self.potential_out.shape
            symmetric, skew = self._halves()
            inward = torch.stack([self.potential_in, self.rotation_in], 1).flatten(0, 2)
            bias = torch.stack([self.potential_bias, self.rotation_bias], 1).flatten()
            time = functional.pad(self.potential_time, (0, width)).flatten() / self.horizon
            pulls = self.potential_in * self.potential_out[..., None]
            outward = torch.cat([pulls, symmetric, self.rotation_out, skew], 1).flatten(0, 1)
            path = [z]
            for t, (move, push) in enumerate(
                zip(moves.unbind(1), (moves[..., 0] @ self.slope).unbind(1), strict=True)
            ):
                hidden = torch.addmm(bias + time * min(t, self.horizon - 1), z, inward.T).tanh()
                parts = [
                    hidden.view(-1, count, 2, width),
                    z[:, None, None].expand(-1, count, 2, -1),
                ]
                z = torch.addmm(
                    z + push, (torch.cat(parts, -1) * move[..., None]).flatten(1), outward
                )
                path.append(z)
            return torch.stack(path, 1)
