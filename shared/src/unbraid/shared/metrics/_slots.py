"""Whether two sets of slots agree, up to an order per image and one affine map."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from unbraid.shared.errors import InputError, warn
from unbraid.shared.metrics._threads import one_thread

Array = NDArray[np.float64]
Masks = tuple[ArrayLike, ArrayLike]
Matches = NDArray[np.int64]
"""`(M, K)`: for each slot of `a`, the number of its match in `b`, or -1."""

_MOST_ROUNDS = 20  # of matching and least squares, which mostly settle in a few
_SHUFFLES = 10  # over which chance is averaged
_FLAT = 1e-6  # a coordinate is constant if its spread is below this share of its size
_MOST_KERNEL_ROWS = 1000  # kernel ridge takes cubic time in them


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
    pair = _SlotPair.of(a, b, masks, seed)
    random = np.random.default_rng([seed, 1])
    chances = []
    with one_thread():
        score = _correlation(*pair.held_out())
        for _ in range(_SHUFFLES):
            shuffled = pair.with_b_reordered(random.permutation(len(pair.a)))
            chances.append(_correlation(*shuffled.held_out()))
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
        return _r2(*_SlotPair.of(a, b, masks, seed).held_out())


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
    pair = _SlotPair.of(a, b, masks, seed)
    with one_thread():
        matches = _match(pair.a, _mapped(pair.b, pair.best_map()))
        # b's unmatched slots follow the matched ones, so that a leak into a spare slot counts too.
        ranked = _gather(pair.b, np.hstack([matches, _unmatched(matches, pair.b.shape[1])]))
        scores = []
        for shift in range(ranked.shape[1]):
            predictors = np.roll(ranked, -shift, 1)[:, : pair.a.shape[1]]
            scores.append(_nonlinear_r2(pair.a, predictors))
    return scores[0] - max(scores[1:], default=0.0)


def compositional_contrast(decode: Callable[[Tensor], Tensor], slots: Tensor) -> Tensor:
    """Σ_pixels Σ_{k<j} ‖∂f/∂s_k‖ ‖∂f/∂s_j‖, which is 0 just when no pixel depends on two slots.

    Args:
        decode: From one image's slots `(K, D)` to its outputs, each of which counts as a pixel.
        slots: `(M, K, D)`.

    Returns:
        `(M,)`.
    """
    contrasts = []
    for image_slots in slots.detach():
        with torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.script")  # torch's own use of it
            jacobian = torch.func.jacfwd(decode)(image_slots)
        norms = jacobian.norm(dim=-1).reshape(-1, len(image_slots))  # (pixels, K)
        of_earlier_slots = norms.cumsum(1)[:, :-1]
        contrasts.append((norms[:, 1:] * of_earlier_slots).sum())
    return torch.stack(contrasts)


@dataclass(frozen=True)
class _SlotPair:
    """Two sets of standardised slots, with the images in random order.

    The first half of the images is for fitting. An absent slot is all NaN.
    """

    a: Array
    b: Array
    masks: tuple[Array, Array] | None
    """Those of `a` and of `b`, each `(M, K, pixels)`."""

    @classmethod
    def of(cls, a: ArrayLike, b: ArrayLike, masks: Masks | None, seed: int) -> "_SlotPair":
        first = _array(a)
        second = _array(b)
        _check_sizes(first, second)
        order = np.random.default_rng(seed).permutation(len(first))
        flat_masks = None
        if masks is not None:
            left, right = (_array(m).reshape(len(first), np.shape(m)[1], -1) for m in masks)
            flat_masks = left[order], right[order]
        return cls(_standardised(first[order]), _standardised(second[order]), flat_masks)

    def with_b_reordered(self, order: NDArray[np.int64]) -> "_SlotPair":
        masks = None if self.masks is None else (self.masks[0], self.masks[1][order])
        return _SlotPair(self.a, self.b[order], masks)

    def best_map(self) -> Array:
        """W `(D_b + 1, D_a)`, from the start that ends best on the fitting half."""
        half = len(self.a) // 2
        a = self.a[:half]
        b = self.b[:half]
        results = [_refined(a, b, start) for start in self._starts(a, b)]
        _, weights = max(results, key=lambda result: result[0])
        return weights

    def _starts(self, a: Array, b: Array) -> Iterator[Array]:
        """First guesses of the map: from each image's mean slot, the identity, and from masks."""
        yield _least_squares(_mean_slots(a), _mean_slots(b))
        if a.shape[2] == b.shape[2]:
            yield np.eye(b.shape[2] + 1, a.shape[2])
        if self.masks is not None:
            left, right = (masks[: len(a)] for masks in self.masks)
            intersection = left @ right.transpose(0, 2, 1)
            union = left.sum(2)[:, :, None] + right.sum(2)[:, None] - intersection
            both_present = _is_present(a)[:, :, None] & _is_present(b)[:, None]
            costs = np.where(both_present, -intersection / union.clip(1e-12), np.nan)
            yield _least_squares(a, _gather(b, _assign(costs)))

    def held_out(self) -> tuple[Array, Array]:
        """The matched slots of the other half: those of `a`, and those of `b` as mapped."""
        half = len(self.a) // 2
        a = self.a[half:]
        mapped = _mapped(self.b[half:], self.best_map())
        return _present_rows(a, _gather(mapped, _match(a, mapped)))


def _check_sizes(a: Array, b: Array) -> None:
    if a.ndim != 3 or b.ndim != 3 or len(a) != len(b):
        raise InputError(f"Give slots (M,K,D) of the same images, not {a.shape} and {b.shape}.")
    width = max(a.shape[2], b.shape[2])
    matched = np.minimum(_is_present(a).sum(1), _is_present(b).sum(1)).sum()
    needed = 4 * (width + 1)  # in each half, twice the unknowns of a coordinate's map
    if matched < needed:
        raise InputError(
            f"{matched} slots of {width} dimensions are too few to fit a map and to score it. "
            f"It takes at least {needed}: use more images."
        )
    if len(a) <= 2 * width:
        warn(f"{len(a)} images are few for slots of {width} dimensions; use over {2 * width}.")


def _refined(a: Array, b: Array, weights: Array) -> tuple[float, Array]:
    """Let matching and least squares take turns. Returns the correlation and the map."""
    previous = None
    for _ in range(_MOST_ROUNDS):
        matches = _match(a, _mapped(b, weights))
        if previous is not None and np.array_equal(previous, matches):
            break
        previous = matches
        weights = _least_squares(a, _gather(b, matches))
    return _correlation(*_present_rows(a, _mapped(_gather(b, matches), weights))), weights


def _array(values: ArrayLike) -> Array:
    if isinstance(values, Tensor):
        values = values.detach().cpu().double()
    return np.asarray(values, np.float64)


def _is_present(slots: Array) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(slots.sum(-1)))


def _standardised(slots: Array) -> Array:
    """Without constant coordinates, and all NaN where a slot is absent."""
    present = _is_present(slots)
    rows = slots[present]
    spread = rows.std(0)
    varies = spread > _FLAT * np.abs(rows).max(0)
    scaled = (slots[..., varies] - rows.mean(0)[varies]) / spread[varies]
    if not varies.any():
        scaled = np.zeros((*present.shape, 1))
    return np.where(present[..., None], scaled, np.nan)


def _mean_slots(slots: Array) -> Array:
    """Each image's mean slot, `(M, D)`."""
    return np.asarray(np.nansum(slots, 1) / np.isfinite(slots).sum(1).clip(1))


def _with_intercept(x: Array) -> Array:
    return np.concatenate([x, np.ones_like(x[..., :1])], -1)


def _mapped(slots: Array, weights: Array) -> Array:
    return _with_intercept(slots) @ weights


def _present_rows(a: Array, b: Array) -> tuple[Array, Array]:
    """The slots that both have, pooled over the images."""
    both = np.isfinite(a[..., 0] + b[..., 0])
    return a[both], b[both]


def _least_squares(a: Array, b: Array) -> Array:
    """The affine map of least norm from `b` to `a`."""
    targets, inputs = _present_rows(a, b)
    inputs = _with_intercept(inputs)
    # The normal equations square the singular values, and so the bound on them too.
    inverse = np.linalg.pinv(inputs.T @ inputs, _FLAT**2, hermitian=True)
    return np.asarray(inverse @ (inputs.T @ targets), np.float64)


def _assign(costs: Array) -> Matches:
    """Hungarian matching in each image, by `costs` `(M, K_a, K_b)`. NaN marks an absent slot."""
    from scipy.optimize import linear_sum_assignment

    absent = np.isnan(costs)
    filled = np.where(absent, 0, costs - np.nanmax(costs) - 1)  # any real match beats none
    matches = np.full(costs.shape[:2], -1)
    for image, cost in enumerate(filled):
        rows, columns = linear_sum_assignment(cost)
        matches[image, rows] = columns
    is_absent = np.take_along_axis(absent, matches[..., None], 2)[..., 0]
    return np.where(is_absent, -1, matches)


def _match(a: Array, mapped: Array) -> Matches:
    """Match slots by their squared distances."""
    norms = (a**2).sum(2)[:, :, None] + (mapped**2).sum(2)[:, None]
    return _assign(norms - 2 * a @ mapped.transpose(0, 2, 1))


def _unmatched(matches: Matches, count: int) -> Matches:
    """Those of each image's `count` slots that are no slot's match, padded with -1."""
    spare = [np.setdiff1d(np.arange(count), row) for row in matches]
    padded = np.full((len(matches), max(map(len, spare))), -1)
    for row, numbers in zip(padded, spare, strict=True):
        row[: len(numbers)] = numbers
    return padded


def _gather(slots: Array, matches: Matches) -> Array:
    """`slots` in the order of `matches`, with NaN where there is none."""
    numbers = matches[..., None]
    return np.where(numbers < 0, np.nan, np.take_along_axis(slots, numbers, 1))


def _correlation(a: Array, b: Array) -> float:
    """The mean correlation of the columns that vary, each clipped at 0."""
    a = a - a.mean(0)
    b = b - b.mean(0)
    varies = a.std(0) > _FLAT
    each = (a * b).mean(0) / (a.std(0) * b.std(0)).clip(_FLAT**2)
    return float(each[varies].clip(0, 1).mean()) if varies.any() else 0.0


def _r2(truth: Array, predicted: Array) -> float:
    """The mean R² of the columns that vary, each clipped at 0."""
    variance = truth.var(0)
    varies = variance > _FLAT**2
    unexplained = ((truth - predicted) ** 2).mean(0)[varies] / variance[varies]
    return float((1 - unexplained).clip(0).mean()) if varies.any() else 0.0


def _nonlinear_r2(a: Array, b: Array) -> float:
    """The held-out R² of `a` from `b`, by ridge regression and kernel ridge on its residuals."""
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.linear_model import RidgeCV

    half = len(a) // 2
    y, x = _present_rows(a[:half], b[:half])
    test_y, test_x = _present_rows(a[half:], b[half:])
    if min(len(y), len(test_y)) < 2:
        return 0.0
    linear = RidgeCV(np.logspace(-4, 3, 8)).fit(x, y)
    residuals = y - linear.predict(x).reshape(y.shape)
    kernel = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5 / x.shape[1])
    kernel.fit(x[:_MOST_KERNEL_ROWS], residuals[:_MOST_KERNEL_ROWS])
    return _r2(test_y, linear.predict(test_x).reshape(test_y.shape) + kernel.predict(test_x))
