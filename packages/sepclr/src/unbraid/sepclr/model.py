"""Two encoders of one architecture that share no weights."""

import copy
import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.sepclr.config import SepCLRConfig
from unbraid.shared.encoders import ConvNet, Mlp, PooledMlp, ResNet18
from unbraid.shared.errors import InputError
from unbraid.shared.training import seeded

__all__ = ["Branch", "Codes", "TwoSpaces", "build_model", "load_pretrained", "new_model"]

_GRID = {4: 32, 5: 14}  # images and volumes are averaged onto at most this many cells a side
_FROZEN_CHANNELS = 8  # more than this are frozen features, which are averaged whole


class Codes(NamedTuple):
    """The common code c and the salient code s, each `(B, D)`."""

    common: Tensor
    salient: Tensor


class Branch(nn.Module):
    """An encoder whose `width` outputs become a code of `dim`, and the projector of that code."""

    def __init__(self, encoder: nn.Module, width: int, dim: int, projector_width: int) -> None:
        super().__init__()
        self.encoder, self.head, self.projector = encoder, nn.Linear(width, dim), nn.Sequential()
        if projector_width:
            self.projector.extend([Mlp(dim, [projector_width]), nn.Linear(projector_width, dim)])

    def forward(self, inputs: Tensor) -> Tensor:
        """The code, before the projector."""
        code: Tensor = self.head(self.encoder(inputs).flatten(1))
        return code


class ResidualBranch(Branch):
    """u = x A + MLP(x), whose projector is s = u / √(‖u‖² + 1): severity saturates there.

    Training moves A. Afterwards, `mixing` may bring the code that it started from back in.

    Args:
        features: The width of x.
        widths: Of the MLP's layers.
        dim: The width of u.
    """

    start: Tensor
    mixing: Tensor

    def __init__(self, features: int, widths: tuple[int, ...], dim: int) -> None:
        layers = nn.Sequential()
        for before, after in itertools.pairwise((features, *widths)):
            layers.extend([nn.Linear(before, after), nn.ReLU()])
        super().__init__(layers, widths[-1], dim, 0)
        self.skip = nn.Linear(features, dim, bias=False)
        self.projector.append(_Saturate())
        self.register_buffer("start", torch.zeros(features, dim))
        self.register_buffer("mixing", torch.eye(2 * dim + 1, dim))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        """From `(B, F)` to u, `(B, D)`."""
        return self.parts(inputs) @ self.mixing

    def parts(self, inputs: Tensor) -> Tensor:
        """What `mixing` weighs, `(B, 2 D + 1)`: the trained code, the first one, and 1."""
        trained = self.skip(inputs) + super().forward(inputs)
        return torch.cat([trained, inputs @ self.start, torch.ones_like(trained[:, :1])], 1)


class _Saturate(nn.Module):
    def forward(self, code: Tensor) -> Tensor:
        return code * (code.square().sum(-1, True) + 1).rsqrt()


class Flattened(nn.Module):
    """One vector of moderate length per input, for the linear methods."""

    def forward(self, batch: Tensor) -> Tensor:
        """From `(B, ...)` to `(B, F)`."""
        if batch.ndim > 2:
            frozen = batch.shape[1] > _FROZEN_CHANNELS
            side = 1 if frozen else min(_GRID[batch.ndim], batch.shape[-1])
            batch = functional.interpolate(batch, side, mode="area")
        return batch.flatten(1)


class TwoSpaces(nn.Module):
    """A common and a salient branch.

    Args:
        common: The branch of c.
        salient: The branch of s. Without one, as for SimCLR, s is c.
        view_size: Images are resized to this many pixels a side first.
        whole_salient: Resize them only for the common branch.
    """

    def __init__(
        self,
        common: Branch,
        salient: Branch | None,
        view_size: int | None = None,
        *,
        whole_salient: bool = False,
    ) -> None:
        super().__init__()
        self.common, self.salient, self.view_size = common, salient, view_size
        self.salient_size = None if whole_salient else view_size

    def forward(self, inputs: Tensor, salient_inputs: Tensor | None = None) -> Codes:
        """The codes that probes read and `embed` writes.

        Args:
            inputs: `(B, F)`, `(B, C, H, W)` or `(B, C, X, Y, Z)`.
            salient_inputs: Others for the salient branch.

        Returns:
            `common` and `salient`, each `(B, D)`.
        """
        common = self.common(sized(inputs, self.view_size))
        if self.salient is None:
            return Codes(common, common)
        inputs = inputs if salient_inputs is None else salient_inputs
        return Codes(common, self.salient(sized(inputs, self.salient_size)))

    def project(self, codes: Codes) -> Codes:
        """The codes that the losses see: c has unit length, and the background's s is near 0.

        Args:
            codes: From `forward`.

        Returns:
            The same shapes, in float32 or better.
        """
        common = functional.normalize(_full(self.common.projector(codes.common)), dim=-1)
        if self.salient is None:
            return Codes(common, common)
        return Codes(common, _full(self.salient.projector(codes.salient)))


def sized(inputs: Tensor, size: int | None) -> Tensor:
    """Images or volumes at `size` a side, with their channels last in memory."""
    if inputs.ndim < 4:
        return inputs
    flat = inputs.ndim == 4
    if size not in (None, inputs.shape[-1]):
        inputs = functional.interpolate(inputs, size, mode="bilinear" if flat else "trilinear")
    return inputs.contiguous(memory_format=torch.channels_last if flat else torch.channels_last_3d)


def _full(code: Tensor) -> Tensor:
    return code.to(torch.promote_types(code.dtype, torch.float32))


def build_model(
    config: SepCLRConfig, shape: tuple[int, ...], encoder: nn.Module | None = None
) -> TwoSpaces:
    """Make a new model.

    Args:
        config: The settings.
        shape: Of a sample: `(F,)`, `(C, H, W)` or `(C, X, Y, Z)`.
        encoder: A module of your own, from a batch to vectors. Each space gets a copy of it.

    Returns:
        The model, with random weights even if `config.pretrained` names others.
    """
    if config.method != "sepclr":
        width, dims = _width(Flattened(), shape), (config.common_dim, config.salient_dim)
        first, second = (Branch(Flattened(), width, dim, 0) for dim in dims)
        return TwoSpaces(first, second)
    view_size = config.view_size if len(shape) > 1 and config.encoder != "frozen" else None
    seen = shape if view_size is None else (shape[0], *[view_size] * (len(shape) - 1))

    def branch(dim: int, projector_width: int, seen: tuple[int, ...] = seen) -> Branch:
        if encoder is not None:
            return Branch(copy.deepcopy(encoder), _width(encoder, seen), dim, projector_width)
        made = _encoder(config, shape)
        return Branch(made, made.width, dim, projector_width)

    common, salient = branch(config.common_dim, config.projector_width), None
    if config.attributes:  # the coordinates that follow attributes are the code itself
        salient = branch(len(config.attributes), 0, shape)
    elif config.encoder == "residual" and encoder is None:
        salient = ResidualBranch(shape[0], config.widths, config.salient_dim)
    elif config.objective != "simclr":
        salient = branch(config.salient_dim, config.projector_width)
    return TwoSpaces(common, salient, view_size, whole_salient=bool(config.attributes))


def _encoder(config: SepCLRConfig, shape: tuple[int, ...]) -> ConvNet | Mlp | PooledMlp | ResNet18:
    match config.encoder:
        case "conv":
            axes = len(shape) - 1
            return ConvNet(
                shape[0], config.widths, config.strides, dimensions=axes, grid=config.grid
            )
        case "resnet18":
            return ResNet18(small_stem=config.small_stem)
        case "frozen":
            return PooledMlp(shape[0], config.widths)
        case "mlp" | "residual":
            return Mlp(shape[0], config.widths)


def _width(encoder: nn.Module, shape: tuple[int, ...]) -> int:
    try:
        with torch.no_grad():
            return int(copy.deepcopy(encoder).cpu().eval()(torch.zeros(2, *shape))[0].numel())
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"The encoder given cannot take a batch of {shape}: {error}") from error


def new_model(config: SepCLRConfig, shape: tuple[int, ...], encoder: nn.Module | None) -> TwoSpaces:
    """The model that a run with these settings starts from."""
    with seeded(config.seed):
        return build_model(config, shape, encoder)


def load_pretrained(model: TwoSpaces, config: SepCLRConfig) -> None:
    """Give both ResNets the weights of `config.pretrained`, if it names any."""
    for part in model.modules() if config.pretrained else ():
        if isinstance(part, ResNet18):
            part.load_pretrained(str(config.pretrained))
