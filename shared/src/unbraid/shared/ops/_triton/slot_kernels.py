"""Kernels for slot attention and, with `GAUSSIAN`, for the mixture step.

A program of `share` or `share_backward` owns one tile of `BN` tokens of one image, with all its
slots, and walks the width `BD` columns at a time. So its logits never leave the chip. It reads the
keys once and the values once; where those are one tensor, the second read follows the first at
once, for the cache to serve. Sums over tokens are left per tile, and `finish` and `finish_backward`
add them in a fixed order, so that results are repeatable.

Tokens may have any strides. All else is contiguous, and shares are `(B, K, N)`.
"""

import triton
import triton.language as tl

from unbraid.shared.ops._triton.tiles import Value, dot, load_rows, store_rows


@triton.jit
def _place(N: Value, K: Value, BN: tl.constexpr, BK: tl.constexpr) -> Value:
    """This program's number, its image, its tokens, and its slots."""
    program = tl.program_id(0).to(tl.int64)
    tiles = tl.cdiv(N, BN)
    return program, program // tiles, program % tiles * BN + tl.arange(0, BN), tl.arange(0, BK)


@triton.jit
def _centre(centres: Value, image: Value, d: Value, D: Value, GAUSSIAN: tl.constexpr) -> Value:
    if GAUSSIAN:
        middle = tl.load(centres + image * D + d, d < D, other=0.0)
    else:
        middle = tl.zeros(d.shape, tl.float32)
    return middle[None, :]


@triton.jit
def _tokens(rows: Value, real: Value, d: Value, D: Value, stride: Value, middle: Value) -> Value:
    """Columns `d` of the tokens that start at `rows`, less `middle`. Padding is 0."""
    inside = real[:, None] & (d < D)[None, :]
    values = tl.load(rows[:, None] + d.to(tl.int64)[None, :] * stride, inside, other=0.0)
    return tl.where(inside, values.to(tl.float32) - middle, 0.0)


@triton.jit
def _gaussians(
    q: Value, var: Value, slots: Value, real: Value, d: Value, D: Value, middle: Value
) -> Value:
    """The centred means and the precisions. Padding is 0 and 1."""
    inside = real[:, None] & (d < D)[None, :]
    offset = tl.where(inside, load_rows(q, slots, real, d, D) - middle, 0.0)
    return offset, 1 / tl.where(inside, load_rows(var, slots, real, d, D), 1.0)


@triton.jit(do_not_specialize=["N"])
def share(
    q: Value, var: Value, log_weight: Value, k: Value, v: Value, k_centre: Value, v_centre: Value,
    r: Value, tile_mass: Value, tile_first: Value, tile_second: Value,
    N: Value, K: Value, D: Value, E: Value, eps: Value,
    k_image: Value, k_token: Value, k_column: Value,
    v_image: Value, v_token: Value, v_column: Value,
    GAUSSIAN: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """Write r, and the tile's Σ r, Σ (r + eps) y and Σ (r + eps) y², for centred values y."""
    program, image, n, j = _place(N, K, BN, BK)
    is_token = n < N
    is_slot = j < K
    slots = image * K + j
    parts = program * K + j

    logits = tl.zeros((BN, BK), tl.float32)
    bias = tl.zeros((BK,), tl.float32)
    if GAUSSIAN:
        bias = tl.load(log_weight + slots, is_slot, other=0.0)
    for start in range(0, D, BD):
        d = start + tl.arange(0, BD)
        middle = _centre(k_centre, image, d, D, GAUSSIAN)
        x = _tokens(k + image * k_image + n * k_token, is_token, d, D, k_column, middle)
        if GAUSSIAN:
            offset, precision = _gaussians(q, var, slots, is_slot, d, D, middle)
            pull = offset * precision
            bias += tl.sum(tl.log(precision) - offset * pull, 1) / 2
            logits = dot(x * x, tl.trans(precision * -0.5), logits)
        else:
            pull = load_rows(q, slots, is_slot, d, D)
        logits = dot(x, tl.trans(pull), logits)

    logits = tl.where(is_slot[None, :], logits + bias[None, :], -float("inf"))
    odds = tl.exp(logits - tl.max(logits, 1)[:, None])
    shares = tl.where(is_token[:, None], odds / tl.sum(odds, 1)[:, None], 0.0)
    tl.store(r + slots[None, :] * N + n[:, None], shares, is_token[:, None] & is_slot[None, :])
    tl.store(tile_mass + parts, tl.sum(shares, 0), is_slot)

    weights = tl.trans(shares + eps)
    nothing = tl.zeros((BK, BD), tl.float32)
    for start in range(0, E, BD):
        e = start + tl.arange(0, BD)
        middle = _centre(v_centre, image, e, E, GAUSSIAN)
        y = _tokens(v + image * v_image + n * v_token, is_token, e, E, v_column, middle)
        store_rows(tile_first, parts, is_slot, e, E, dot(weights, y, nothing))
        if GAUSSIAN:
            store_rows(tile_second, parts, is_slot, e, E, dot(weights, y * y, nothing))


@triton.jit
def _over_tiles(
    scalars: Value, firsts: Value, seconds: Value, tiles: Value, K: Value, d: Value, D: Value,
    GAUSSIAN: tl.constexpr, BT: tl.constexpr, BD: tl.constexpr,
) -> Value:  # fmt: skip
    """The three sums over tiles, for columns `d` of this program's slot."""
    slot = tl.program_id(0).to(tl.int64)
    scalar = tl.zeros((BT,), tl.float32)
    first = tl.zeros((BT, BD), tl.float32)
    second = tl.zeros((BT, BD), tl.float32)
    for start in range(0, tiles, BT):
        t = start + tl.arange(0, BT)
        parts = (slot // K * tiles + t) * K + slot % K
        scalar += tl.load(scalars + parts, t < tiles, other=0.0)
        first += load_rows(firsts, parts, t < tiles, d, D)
        if GAUSSIAN:
            second += load_rows(seconds, parts, t < tiles, d, D)
    return slot, tl.sum(scalar, 0), tl.sum(first, 0), tl.sum(second, 0)


@triton.jit(do_not_specialize=["tiles", "N"])
def finish(
    tile_mass: Value, tile_first: Value, tile_second: Value, v_centre: Value,
    mean: Value, var: Value, weight: Value,
    tiles: Value, N: Value, K: Value, E: Value, eps: Value, floor: Value,
    GAUSSIAN: tl.constexpr, BT: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """Turn the tiles' sums into `BD` columns of one slot's mean and variance, and its weight."""
    e = tl.program_id(1) * BD + tl.arange(0, BD)
    slot, mass, first, second = _over_tiles(
        tile_mass, tile_first, tile_second, tiles, K, e, E, GAUSSIAN, BT, BD
    )
    tl.store(weight + slot, mass / N, tl.program_id(1) == 0)
    first = first / (mass + N * eps)
    if GAUSSIAN:
        spread = second / (mass + N * eps) - first * first
        tl.store(var + slot * E + e, tl.where(spread < 0, 0.0, spread) + floor, e < E)
        first += tl.load(v_centre + slot // K * E + e, e < E, other=0.0)
    tl.store(mean + slot * E + e, first, e < E)


@triton.jit
def _moment_gradients(
    mean: Value, d_mean: Value, d_spread: Value, slots: Value, real: Value, e: Value, E: Value,
    middle: Value, GAUSSIAN: tl.constexpr,
) -> Value:  # fmt: skip
    """The centred mean, and the gradients of the weighted means of y and of y²."""
    first = load_rows(mean, slots, real, e, E) - middle
    d_first = load_rows(d_mean, slots, real, e, E)
    d_second = tl.zeros_like(d_first)
    if GAUSSIAN:
        d_second = load_rows(d_spread, slots, real, e, E)
        d_first -= 2 * first * d_second
    return first, d_first, d_second


@triton.jit
def _token_gradient(
    x: Value, shares: Value, linear: Value, quadratic: Value, total: Value, GAUSSIAN: tl.constexpr
) -> Value:
    """total + the gradient of x in Σ shares (linear · x + quadratic · x²)."""
    if GAUSSIAN:
        total += 2 * x * dot(shares, quadratic, tl.zeros_like(x))
    return dot(shares, linear, total)


@triton.jit(do_not_specialize=["N", "tied", "has_d_weight", "has_d_r"])
def share_backward(
    q: Value, var: Value, k: Value, v: Value, k_centre: Value, v_centre: Value,
    mean: Value, spread: Value, weight: Value, r: Value,
    d_mean: Value, d_spread: Value, d_weight: Value, d_r: Value,
    d_k: Value, d_v: Value, tile_bias: Value, tile_first: Value, tile_second: Value,
    N: Value, K: Value, D: Value, E: Value, eps: Value, floor: Value,
    k_image: Value, k_token: Value, k_column: Value,
    v_image: Value, v_token: Value, v_column: Value,
    tied: Value, has_d_weight: Value, has_d_r: Value,
    GAUSSIAN: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """Write the tokens' gradients, and the tile's sums of the logits' gradient by 1, x and x²."""
    program, image, n, j = _place(N, K, BN, BK)
    is_token = n < N
    is_slot = j < K
    slots = image * K + j
    parts = program * K + j
    is_pair = is_token[:, None] & is_slot[None, :]
    pairs = slots[None, :] * N + n[:, None]
    shares = tl.load(r + pairs, is_pair, other=0.0)
    mass = N * (tl.load(weight + slots, is_slot, other=1.0) + eps)
    weights = (shares + eps) / mass[None, :]

    d_weights = tl.zeros((BN, BK), tl.float32)
    level = tl.zeros((BK,), tl.float32)
    for start in range(0, E, BD):
        e = start + tl.arange(0, BD)
        middle = _centre(v_centre, image, e, E, GAUSSIAN)
        y = _tokens(v + image * v_image + n * v_token, is_token, e, E, v_column, middle)
        first, d_first, d_second = _moment_gradients(
            mean, d_mean, d_spread, slots, is_slot, e, E, middle, GAUSSIAN
        )
        level += tl.sum(d_first * first, 1)
        d_weights = dot(y, tl.trans(d_first), d_weights)
        if GAUSSIAN:
            second = load_rows(spread, slots, is_slot, e, E) - floor + first * first
            level += tl.sum(d_second * second, 1)
            d_weights = dot(y * y, tl.trans(d_second), d_weights)
        if tied == 0:
            d_y = _token_gradient(y, weights, d_first, d_second, tl.zeros_like(y), GAUSSIAN)
            store_rows(d_v, image * N + n, is_token, e, E, d_y)

    d_shares = (d_weights - level[None, :]) / mass[None, :]
    d_shares += tl.load(d_weight + slots, j < K * has_d_weight, other=0.0)[None, :] / N
    d_shares += tl.load(d_r + pairs, is_token[:, None] & (j < K * has_d_r)[None, :], other=0.0)
    d_logits = shares * (d_shares - tl.sum(shares * d_shares, 1)[:, None])
    tl.store(tile_bias + parts, tl.sum(d_logits, 0), is_slot)

    nothing = tl.zeros((BK, BD), tl.float32)
    for start in range(0, D, BD):
        d = start + tl.arange(0, BD)
        middle = _centre(k_centre, image, d, D, GAUSSIAN)
        x = _tokens(k + image * k_image + n * k_token, is_token, d, D, k_column, middle)
        store_rows(tile_first, parts, is_slot, d, D, dot(tl.trans(d_logits), x, nothing))
        if GAUSSIAN:
            store_rows(tile_second, parts, is_slot, d, D, dot(tl.trans(d_logits), x * x, nothing))
            offset, precision = _gaussians(q, var, slots, is_slot, d, D, middle)
            pull = offset * precision
        else:
            pull = load_rows(q, slots, is_slot, d, D)
            precision = nothing
        d_x = _token_gradient(x, d_logits, pull, precision * -0.5, tl.zeros_like(x), GAUSSIAN)
        if tied != 0:
            _first, d_first, d_second = _moment_gradients(
                mean, d_mean, d_spread, slots, is_slot, d, D, middle, GAUSSIAN
            )
            d_x = _token_gradient(x, weights, d_first, d_second, d_x, GAUSSIAN)
        store_rows(d_k, image * N + n, is_token, d, D, d_x)


@triton.jit(do_not_specialize=["tiles"])
def finish_backward(
    tile_bias: Value, tile_first: Value, tile_second: Value, q: Value, var: Value, k_centre: Value,
    d_q: Value, d_var: Value, d_log_weight: Value, tiles: Value, K: Value, D: Value,
    GAUSSIAN: tl.constexpr, BT: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """Turn the tiles' sums into `BD` columns of the gradients of one slot."""
    d = tl.program_id(1) * BD + tl.arange(0, BD)
    slot, total, first, second = _over_tiles(
        tile_bias, tile_first, tile_second, tiles, K, d, D, GAUSSIAN, BT, BD
    )
    if GAUSSIAN:
        offset = tl.load(q + slot * D + d, d < D, other=0.0)
        offset -= tl.load(k_centre + slot // K * D + d, d < D, other=0.0)
        precision = 1 / tl.load(var + slot * D + d, d < D, other=1.0)
        pull = first - offset * total
        scatter = second - offset * (first + pull)
        tl.store(d_var + slot * D + d, precision * (precision * scatter - total) / 2, d < D)
        tl.store(d_log_weight + slot, total, tl.program_id(1) == 0)
        first = precision * pull
    tl.store(d_q + slot * D + d, first, d < D)
