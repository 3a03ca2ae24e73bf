// Sharing tokens among slots, as `_fused/slots.py` defines it. A tile of tokens is read once, and
// all that follows from it is done while it is in the nearest cache.

// One side's tokens (B, N, width). With a centre (B, width), the features are [x, x²] about it.
struct Tokens {
  const float *values, *centre;
  Size image_pitch, row_pitch, width;
  Size parts() const { return centre ? 2 : 1; }
};

struct Shape { Size batch, count, slots, span, spans, tied; };

// A tile of tokens, padded with zeros, as rows and as columns.
struct Tile {
  explicit Tile(const Tokens& side)
      : side(side), wide(padded(side.width)), pitch(wide + W), rows(TILE * pitch),
        columns(wide * TILE) {}

  void read(Size image, Size first, Size count, bool as_columns) {
    const float* centre = side.centre ? side.centre + image * side.width : nullptr;
    const Size width = side.width;
    for (Size n = 0; n < count; n++) {
      const float* token = side.values + image * side.image_pitch + (first + n) * side.row_pitch;
      float* row = rows + n * pitch;
      Size d = 0;
      for (; d + W <= width; d += W) {
        __builtin_prefetch(token + TILE * side.row_pitch + d, 0, 2);
        at(row + d) = centre ? at(token + d) - at(centre + d) : at(token + d);
      }
      for (; d < width; d++) row[d] = centre ? token[d] - centre[d] : token[d];
    }
    __builtin_memset(rows + count * pitch, 0, 4 * (TILE - count) * pitch);
    if (as_columns) transpose(rows, pitch, (width + W - 1) / W * W, columns);
  }

  // out (K, TILE) += slopes (K, features) · each token's features
  void project(const float* slopes, Size slots, float* out) const {
    const Size width = side.width, features = side.parts() * width;
    for (Size d = 0; d < width; d += 64) {  // one long sum would gather rounding errors
      const Right tokens = {columns + d * TILE, TILE, W};
      const Size inner = least(64, width - d);
      const Sums sums = {out, TILE, W};
      product<PLAIN, true>(slots, {slopes + d, features, 1}, tokens, inner, sums);
      if (side.centre)
        product<SQUARES, true>(slots, {slopes + width + d, features, 1}, tokens, inner, sums);
    }
  }

  // sums (K, parts, wide) += weights (K, TILE) @ the features
  void gather(const float* weights, Size slots, float* sums) const {
    const Left left = {weights, TILE, 1};
    if (side.centre)
      for (Size d = 0; d < side.width; d += W)
        product<BOTH, true>(slots, left, {rows + d, pitch, 0}, TILE, {sums + d, 2 * wide, wide});
    else
      for (Size d = 0; d < side.width; d += TILE)
        product<PLAIN, true>(slots, left, {rows + d, pitch, W}, TILE, {sums + d, wide, W});
  }

  // The tokens' gradient, if their features' is weights (K, TILE)ᵀ @ slopes (K, parts, wide).
  // It may overwrite the columns.
  void scatter(const float* weights, const float* slopes, Size slots, Size count, float* out) {
    const Left left = {weights, 1, TILE};
    const bool whole = count == TILE && wide == side.width;
    float* const to = whole ? out : columns;
    if (side.centre) {
      float pair[TILE * TILE];
      for (Size d = 0; d < side.width; d += W) {
        product<PLAIN, false>(TILE, left, {slopes + d, 2 * wide, wide}, slots, {pair, TILE, W});
        for (int n = 0; n < TILE; n++)
          at(to + n * wide + d) =
              at(pair + n * TILE) + 2 * at(rows + n * pitch + d) * at(pair + n * TILE + W);
      }
    } else {
      for (Size d = 0; d < side.width; d += TILE)
        product<PLAIN, false>(TILE, left, {slopes + d, wide, W}, slots, {to + d, wide, W});
    }
    for (Size n = 0; n < count && !whole; n++)
      __builtin_memcpy(out + n * side.width, columns + n * wide, 4 * side.width);
  }

  // Between (K, parts, width) and (K, parts, wide).
  void pad(const float* tight, Size slots, float* loose) const {
    for (Size row = 0; row < slots * side.parts(); row++)
      __builtin_memcpy(loose + row * wide, tight + row * side.width, 4 * side.width);
  }
  void take(float* loose, Size slots, float* tight) const {
    for (Size row = 0; row < slots * side.parts(); row++)
      __builtin_memcpy(tight + row * side.width, loose + row * wide, 4 * side.width);
    __builtin_memset(loose, 0, 4 * size(slots));
  }
  Size size(Size slots) const { return slots * side.parts() * wide; }

  const Tokens& side;
  const Size wide, pitch;
  Buffer rows, columns;
};

static void softmax(float* logits, Size slots) {
  for (float* half = logits; half < logits + TILE; half += W) {
    Vector top = at(half), total = {};
    for (Size k = 1; k < slots; k++) top = greater(top, at(half + k * TILE));
    for (Size k = 0; k < slots; k++)
      total += at(half + k * TILE) = power_of_two((at(half + k * TILE) - top) * LOG2E, -125);
    const Vector scale = 1 / total;
    for (Size k = 0; k < slots; k++) at(half + k * TILE) *= scale;
  }
}

// Gives r (B, K, N), and for each span of tokens Σ (r + eps) features: (B, spans, K, features).
extern "C" void share(const Shape& s, const Tokens& k, const Tokens& v, const float* probes,
                      const float* bias, float* r, float* sums, float eps, int threads) {
#pragma omp parallel num_threads(threads)
  {
    Tile keys(k), own_values(v), &values = s.tied ? keys : own_values;
    Buffer shares(s.slots * TILE), total(values.size(s.slots));
#pragma omp for schedule(dynamic)
    for (Size job = 0; job < s.batch * s.spans; job++) {
      const Size image = job / s.spans, start = job % s.spans * s.span, slot = image * s.slots;
      for (Size first = start; first < least(start + s.span, s.count); first += TILE) {
        const Size count = least(TILE, s.count - first);
        keys.read(image, first, count, true);
        if (!s.tied) values.read(image, first, count, false);
        for (Size j = 0; j < s.slots; j++)
          at(shares + j * TILE) = at(shares + j * TILE + W) = all(bias ? bias[slot + j] : 0);
        keys.project(probes + slot * k.parts() * k.width, s.slots, shares);
        softmax(shares, s.slots);
        for (Size j = 0; j < s.slots; j++)
          store(shares + j * TILE, count, r + (slot + j) * s.count + first);
        for (Size i = 0; i < s.slots * TILE; i += W) at(shares + i) += eps;
        values.gather(shares, s.slots, total);
      }
      values.take(total, s.slots, sums + job * s.slots * v.parts() * v.width);
    }
  }
}

// Gives the tokens' gradients, and for each span those of the probes and of the bias.
extern "C" void share_backward(const Shape& s, const Tokens& k, const Tokens& v,
                               const float* probes, const float* r, const float* d_sums,
                               const float* level, const float* d_r, float* d_probes,
                               float* d_bias, float* d_k, float* d_v, float eps, int threads) {
#pragma omp parallel num_threads(threads)
  {
    Tile keys(k), own_values(v), &values = s.tied ? keys : own_values;
    Buffer weights(2 * s.slots * TILE), total(keys.size(s.slots)), lanes(s.slots * TILE);
    Buffer slopes(keys.size(s.slots) + values.size(s.slots));
    float *d_logits = weights, *shares = weights + s.slots * TILE;
    float* value_slopes = slopes + keys.size(s.slots);
#pragma omp for schedule(dynamic)
    for (Size job = 0; job < s.batch * s.spans; job++) {
      const Size image = job / s.spans, start = job % s.spans * s.span, slot = image * s.slots;
      const float* pulls = d_sums + slot * v.parts() * v.width;
      keys.pad(probes + slot * k.parts() * k.width, s.slots, slopes);
      values.pad(pulls, s.slots, value_slopes);
      for (Size first = start; first < least(start + s.span, s.count); first += TILE) {
        const Size count = least(TILE, s.count - first), token = image * s.count + first;
        values.read(image, first, count, true);
        if (!s.tied) keys.read(image, first, count, false);
        for (Size j = 0; j < s.slots; j++) {
          const Size row = (slot + j) * s.count + first;
          load(r + row, count, shares + j * TILE);
          load(d_r ? d_r + row : r, d_r ? count : 0, d_logits + j * TILE);
          for (int n = 0; n < TILE; n += W) at(d_logits + j * TILE + n) += level[slot + j];
        }
        values.project(pulls, s.slots, d_logits);
        for (int n = 0; n < TILE; n += W) {
          Vector mean = {};
          for (Size i = n; i < s.slots * TILE; i += TILE) mean += at(shares + i) * at(d_logits + i);
          for (Size i = n; i < s.slots * TILE; i += TILE) {
            at(lanes + i) += at(d_logits + i) = at(shares + i) * (at(d_logits + i) - mean);
            at(shares + i) += eps;
          }
        }
        keys.gather(d_logits, s.slots, total);
        keys.scatter(weights, slopes, s.slots << s.tied, count, d_k + token * k.width);
        if (!s.tied) values.scatter(shares, value_slopes, s.slots, count, d_v + token * v.width);
      }
      keys.take(total, s.slots, d_probes + job * s.slots * k.parts() * k.width);
      for (Size j = 0; j < s.slots; j++) {
        float sum = 0;
        for (Size i = j * TILE; i < (j + 1) * TILE; i++) sum += lanes[i], lanes[i] = 0;
        d_bias[job * s.slots + j] = sum;
      }
    }
  }
}
