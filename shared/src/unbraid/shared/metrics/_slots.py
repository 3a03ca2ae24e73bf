"""Whether two sets of slots agree, up to an order per image and one affine map."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from unbraid.shared.errors import InputError, warn
from unbraid.shared.metrics._threads import one_thread

Array = NDArray[np.float64]
Masks = tuple[ArrayLike, ArrayLike]

_ROUNDS, _SHUFFLES = 20, 10
_FLAT = 1e-6  # a coordinate is constant if its spread is below this share of its size
_MOST_FITTED = 1000


class SlotMCC(NamedTuple):
    """The mean correlation, and what it would be if the images were paired at random.

    Attributes:
        score: In 0..1.
        chance: The mean over ten shuffles.
    """

    score: float
    chance: float


def slot_mcc(a: ArrayLike, b: ArrayLike, *, masks: Masks | None = None, seed: int = 0) -> SlotMCC:
    """Map the slots `b` onto the slots `a`, and average the correlation of each coordinate.

    Matching and least squares take turns on half the images, and the other half is scored.

    Args:
        a: `(M, K, D)`. A row with NaN is a slot, or an object, that is absent.
        b: The same for the same images. K and D may differ.
        masks: Those of `a` and of `b`, each `(M, K, ...)`. Their overlap is one more start.
        seed: Sets the halves and the shuffles.

    Returns:
        The `score` and its `chance` level.
    """
    sets = _Sets.of(a, b, masks, seed)
    random = np.random.default_rng([seed, 1])
    shuffled = (sets.paired(random.permutation(len(sets.a))) for _ in range(_SHUFFLES))
    with one_thread():
        score, *chances = (_correlation(*s.held_out()) for s in itertools.chain([sets], shuffled))
    return SlotMCC(score, float(np.mean(chances)))


def slot_r2(a: ArrayLike, b: ArrayLike, *, masks: Masks | None = None, seed: int = 0) -> float:
    """The held-out R² of `slot_mcc`'s affine map, averaged over coordinates and clipped at 0.

    Args:
        a: Slots, `(M, K, D)`.
        b: Those of the same images from another model.
        masks: As for `slot_mcc`.
        seed: Sets the halves.

    Returns:
        R², in 0..1.
    """
    with one_thread():
        return _r2(*_Sets.of(a, b, masks, seed).held_out())


def slot_identifiability(
    a: ArrayLike, b: ArrayLike, *, masks: Masks | None = None, seed: int = 0
) -> float:
    """SIS (Brady et al. 2023): a slot's R² from its match, less its best R² from any other slot.

    Slots are matched as in `slot_mcc`. Each regression is linear plus kernel ridge, so that a
    smooth map counts, and is scored on the held-out half.

    Args:
        a: Slots, `(M, K, D)`.
        b: Those of the same images from another model.
        masks: As for `slot_mcc`.
        seed: Sets the halves.

    Returns:
        SIS, in -1..1.
    """
    sets = _Sets.of(a, b, masks, seed)
    with one_thread():
        order = _match(sets.a, _with_one(sets.b) @ sets.best_map())
        matched = _taken(sets.b, order)
        # The rest of b's slots follow the matched ones, so that a spare slot's leak counts too.
        spare = [np.setdiff1d(np.arange(sets.b.shape[1]), row) for row in order]
        room = max(map(len, spare))
        rest = np.array([np.pad(s, (0, room - len(s)), constant_values=-1) for s in spare])
        ranked = np.concatenate([matched, _taken(sets.b, rest)], 1)
        count, width = sets.a.shape[1], ranked.shape[1]
        own, *others = (
            _smooth_r2(sets.a, np.roll(ranked, -shift, 1)[:, :count]) for shift in range(width)
        )
    return own - max(others, default=0.0)


def compositional_contrast(decode: Callable[[Tensor], Tensor], slots: Tensor) -> Tensor:
    """Σ_pixels Σ_{k<j} ‖∂f/∂s_k‖ ‖∂f/∂s_j‖, which is 0 just when no pixel depends on two slots.

    Args:
        decode: From one image's slots `(K, D)` to its outputs, each of which counts as a pixel.
        slots: `(M, K, D)`.

    Returns:
        `(M,)`.
    """
    found = []
    for one in slots.detach():
        with torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.script")  # torch's own use of it
            jacobian = torch.func.jacfwd(decode)(one)
        norms = jacobian.norm(dim=-1).reshape(-1, len(one))
        found.append((norms[:, 1:] * norms.cumsum(1)[:, :-1]).sum())
    return torch.stack(found)


class _Sets(NamedTuple):
    """Standardised slots, with the images in random order. The first half is for fitting."""

    a: Array
    b: Array
    masks: tuple[Array, Array] | None

    @classmethod
    def of(cls, a: ArrayLike, b: ArrayLike, masks: Masks | None, seed: int) -> "_Sets":
        first, second = _array(a), _array(b)
        if first.ndim != 3 or second.ndim != 3 or len(first) != len(second):
            raise InputError(
                f"Give slots (M,K,D) of the same images, not {first.shape} and {second.shape}."
            )
        count, width = len(first), max(first.shape[2], second.shape[2])
        pairs = np.minimum(*(np.isfinite(x).all(2).sum(1) for x in (first, second))).sum()
        if pairs / 2 < 2 * (width + 1):
            raise InputError(
                f"{pairs} slots of {width} dimensions are too few to fit a map and to score it. "
                f"It takes at least {4 * (width + 1)}: use more images."
            )
        if count / 2 <= width:
            warn(f"{count} images are few for slots of {width} dimensions; use over {2 * width}.")
        order = np.random.default_rng(seed).permutation(count)
        flat = None
        if masks is not None:
            left, right = (_array(m).reshape(count, np.shape(m)[1], -1)[order] for m in masks)
            flat = left, right
        return cls(_standardised(first[order]), _standardised(second[order]), flat)

    def paired(self, order: NDArray[np.int64]) -> "_Sets":
        masks = None if self.masks is None else (self.masks[0], self.masks[1][order])
        return _Sets(self.a, self.b[order], masks)

    def _starts(self, a: Array, b: Array) -> Iterator[Array]:
        counts = (np.isfinite(x).sum(1).clip(1) for x in (a, b))
        yield _solve(*(np.nansum(x, 1) / n for x, n in zip((a, b), counts, strict=True)))
        if a.shape[2] == b.shape[2]:
            yield np.eye(b.shape[2] + 1, a.shape[2])
        if self.masks is not None:
            left, right = (m[: len(a)] for m in self.masks)
            both = left @ right.transpose(0, 2, 1)
            either = left.sum(2)[:, :, None] + right.sum(2)[:, None] - both
            absent = 0 * (a.sum(2)[:, :, None] + b.sum(2)[:, None])
            yield _solve(a, _taken(b, _assign(absent - both / either.clip(1e-12))))

    def best_map(self) -> Array:
        """W `(D_b + 1, D_a)`, from the start that ends best on the fitting half."""
        a, b = self.a[: len(self.a) // 2], self.b[: len(self.a) // 2]

        def refined(weights: Array) -> tuple[float, Array]:
            order = None
            for _ in range(_ROUNDS):
                before, order = order, _match(a, _with_one(b) @ weights)
                if before is not None and (before == order).all():
                    break
                matched = _taken(b, order)
                weights = _solve(a, matched)
            return _correlation(*_rows(a, _with_one(matched) @ weights)), weights

        return max(map(refined, self._starts(a, b)), key=lambda result: result[0])[1]

    def held_out(self) -> tuple[Array, Array]:
        """The matched slots of the other half: those of `a`, and those of `b` as mapped."""
        half = len(self.a) // 2
        a, mapped = self.a[half:], _with_one(self.b[half:]) @ self.best_map()
        return _rows(a, _taken(mapped, _match(a, mapped)))


def _array(values: Any) -> Array:
    if isinstance(values, Tensor):
        values = values.detach().cpu().double()
    return np.asarray(values, np.float64)


def _standardised(slots: Array) -> Array:
    """Without constant coordinates, and all NaN where a slot is absent."""
    present = np.isfinite(slots.sum(2))
    rows = slots[present]
    spread = rows.std(0)
    varies = spread > _FLAT * np.abs(rows).max(0)
    scaled = (slots[..., varies] - rows.mean(0)[varies]) / spread[varies]
    if not varies.any():
        scaled = np.zeros((*present.shape, 1))
    return np.where(present[..., None], scaled, np.nan)


def _with_one(x: Array) -> Array:
    return np.concatenate([x, np.ones_like(x[..., :1])], -1)


def _rows(a: Array, b: Array) -> tuple[Array, Array]:
    both = np.isfinite(a[..., 0] + b[..., 0])
    return a[both], b[both]


def _solve(a: Array, b: Array) -> Array:
    targets, inputs = _rows(a, b)
    return np.linalg.lstsq(_with_one(inputs), targets, rcond=_FLAT)[0].astype(np.float64)


def _assign(costs: Array) -> NDArray[np.int64]:
    """For each of a's slots, b's, or -1. A NaN cost marks an absent slot."""
    from scipy.optimize import linear_sum_assignment

    absent = np.isnan(costs)
    filled = np.where(absent, 0, costs - np.nanmax(costs) - 1)
    order = np.full(costs.shape[:2], -1)
    for image, cost in enumerate(filled):
        rows, columns = linear_sum_assignment(cost)
        order[image, rows] = np.where(absent[image, rows, columns], -1, columns)
    return order


def _match(a: Array, mapped: Array) -> NDArray[np.int64]:
    norms = (a**2).sum(2)[:, :, None] + (mapped**2).sum(2)[:, None]
    return _assign(norms - 2 * a @ mapped.transpose(0, 2, 1))


def _taken(slots: Array, order: NDArray[np.int64]) -> Array:
    return np.where(order[..., None] < 0, np.nan, np.take_along_axis(slots, order[..., None], 1))


def _correlation(a: Array, b: Array) -> float:
    a, b = a - a.mean(0), b - b.mean(0)
    varies = a.std(0) > _FLAT
    each = (a * b).mean(0) / (a.std(0) * b.std(0)).clip(_FLAT**2)
    return float(each[varies].clip(0, 1).mean()) if varies.any() else 0.0


def _r2(truth: Array, guess: Array) -> float:
    spread = truth.var(0)
    varies = spread > _FLAT**2
    left = ((truth - guess) ** 2).mean(0)[varies] / spread[varies]
    return float((1 - left).clip(0).mean()) if varies.any() else 0.0


def _smooth_r2(a: Array, b: Array) -> float:
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.linear_model import RidgeCV

    half = len(a) // 2
    (y, x), (test_y, test_x) = _rows(a[:half], b[:half]), _rows(a[half:], b[half:])
    if min(len(y), len(test_y)) < 2:
        return 0.0
    plane = RidgeCV(np.logspace(-4, 3, 8)).fit(x, y)
    left = y - plane.predict(x).reshape(y.shape)
    bend = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5 / x.shape[1])
    bend.fit(x[:_MOST_FITTED], left[:_MOST_FITTED])
    return _r2(test_y, plane.predict(test_x).reshape(test_y.shape) + bend.predict(test_x))
