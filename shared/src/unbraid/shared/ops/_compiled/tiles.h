// A tile of tokens, and the three products that the slot ops take of it. It is read from memory
// once, while the tile before it is multiplied.

struct Tokens { const float* values; Size image_pitch, row_pitch, width; };  // (B, N, width)
constexpr Tokens NO_TOKENS = {};
struct Rows { const float* values; Size pitch; };

// lanes (R, TILE, W): for two tokens, each of R slots' products with the features, not yet summed.
template <bool SQUARED, int R = ROWS>
static void dots(Size slots, const float* slopes, Size wide, Rows x, Rows next, Rows out,
                 float* lanes) {
  const Size size = SQUARED ? 2 * wide : wide;
  for (; slots >= R; slots -= R, slopes += R * size, lanes += R * TILE * W)
    for (int n = 0; n < TILE; n += 2) {
      Vector first[R], second[R];
      UNROLLED for (int r = 0; r < R; r++) first[r] = second[r] = Vector{};
      const float *row = x.values + n * x.pitch, *soon = next.values + n * next.pitch;
      const float* written = out.values + n * out.pitch;
      for (Size d = 0; d < wide; d += W) {
        __builtin_prefetch(soon + d, 0, 2), __builtin_prefetch(soon + next.pitch + d, 0, 2);
        __builtin_prefetch(written + d, 0, 2), __builtin_prefetch(written + out.pitch + d, 0, 2);
        Vector u = at(row + d), v = at(row + x.pitch + d);
        UNROLLED for (int part = 0; part <= SQUARED; part++, u *= u, v *= v)
          UNROLLED for (int r = 0; r < R; r++) {
            const Vector slope = held(at(slopes + r * size + part * wide + d));
            first[r] += slope * u, second[r] += slope * v;
          }
      }
      UNROLLED for (int r = 0; r < R; r++)
        at(lanes + (r * TILE + n) * W) = first[r], at(lanes + (r * TILE + n + 1) * W) = second[r];
    }
  if constexpr (R > 1)
    if (slots) dots<SQUARED, R - 1>(slots, slopes, wide, x, next, out, lanes);
}

// The gradients of a few tokens x, written in the order of their addresses.
constexpr int FEW = W == 16 ? 8 : 4;
template <bool SQUARED>
static void spread(Size slots, const float* weights, const float* slopes, Size wide, const float* x,
                   Size pitch, float* out) {
  const Size size = SQUARED ? 2 * wide : wide, gap = SQUARED ? wide : W;
  for (Size d = 0; d < wide; d += SQUARED ? W : TILE) {
    Vector first[FEW], second[FEW];
    UNROLLED for (int n = 0; n < FEW; n++) first[n] = second[n] = Vector{};
    const float *weight = weights, *slope = slopes + d;
    for (Size j = 0; j < slots; j++, weight += TILE, slope += size) {
      const Vector u = at(slope), v = at(slope + gap);
      UNROLLED for (int n = 0; n < FEW; n++) first[n] += weight[n] * u, second[n] += weight[n] * v;
    }
    UNROLLED for (int n = 0; n < FEW; n++) {
      float* to = out + n * wide + d;
      if (SQUARED) at(to) = first[n] + 2 * at(x + n * pitch + d) * second[n];
      else at(to) = first[n], at(to + W) = second[n];
    }
  }
}

// The sum of each of W vectors. Lane i gathers vector i, one bit S of its number at a time.
template <int S = 1>
INLINE Vector fold(const float* lanes) {
  if constexpr (S == W) return at(lanes);
  else {
    const Vector a = fold<2 * S>(lanes), b = fold<2 * S>(lanes + S * W);
#define OWN(i) ((i) & S ? W : 0) + (i)
#define OTHER(i) ((i) & S ? W : 0) + ((i) ^ S)
    return SHUFFLE(a, b, LANES(OWN)) + SHUFFLE(a, b, LANES(OTHER));
  }
}

// Its features are the tokens, or if `squared` [x, x²] about a centre, each padded with zeros.
struct Tile {
  Tile(const Tokens& side, bool squared)
      : side(side), squared(squared), wide(padded(side.width)), size(wide << squared),
        centre(wide), copy(TILE * (wide + W)), spare(TILE * wide), lanes(ROWS * TILE * W) {}

  // The centre is that of `_centres.py`.
  void open(Size image, Size count) {
    tokens = side.values + image * side.image_pitch;
    if (!squared) return;
    float* const sum = centre;
    const Size step = count / 32 | 1;
    __builtin_memset(sum, 0, 4 * wide);
    for (Size n = 0; n < count; n += step) EACH(d, side.width) sum[d] += tokens[n * side.row_pitch + d];
    EACH(d, side.width) sum[d] /= (count + step - 1) / step;
  }

  void read(Size first, Size count) {
    const Size width = side.width, pitch = wide + W;
    const float *from = tokens + first * side.row_pitch, *middle = centre;
    next = {from + TILE * side.row_pitch, side.row_pitch};
    rows = {from, side.row_pitch};
    if (!squared && count == TILE && wide == width) return;
    float* row = copy;
    rows = {row, pitch};
    for (Size n = 0; n < count; n++, row += pitch, from += side.row_pitch) {
      Size d = 0;
      for (; d + W <= width; d += W) at(row + d) = at(from + d) - at(middle + d);
      for (; d < width; d++) row[d] = from[d] - middle[d];
    }
    __builtin_memset(row, 0, 4 * (TILE - count) * pitch);
  }

  // sums (K, TILE) += slopes (K, size) · each token's features. `out` is fetched meanwhile.
  void project(const float* slopes, Size slots, float* sums, Rows out) const {
    for (Size first = 0, some; first < slots; first += some) {
      some = portion(slots - first);
      (squared ? dots<true> : dots<false>)(some, slopes + first * size, wide, rows, next, out, lanes);
      for (Size i = 0; i < some * TILE; i += W) at(sums + first * TILE + i) += fold(lanes + i * W);
    }
  }

  // sums (K, size) += weights (K, TILE) @ the features
  void gather(const float* weights, Size slots, float* sums) const {
    const Left left = {weights, TILE, 1};
    const auto [x, pitch] = rows;
    if (squared)
      for (Size d = 0; d < side.width; d += W)
        product<BOTH, true>(slots, left, {x + d, pitch, 0}, TILE, {sums + d, size, wide});
    else
      for (Size d = 0; d < side.width; d += TILE)
        product<PLAIN, true>(slots, left, {x + d, pitch, W}, TILE, {sums + d, size, W});
  }

  // The tokens' gradient, if their features' is weights (K, TILE)ᵀ @ slopes (K, size).
  void scatter(const float* weights, const float* slopes, Size slots, Size count, float* out) {
    const bool whole = count == TILE && wide == side.width;
    float* const to = whole ? out : spare;
    for (int n = 0; n < TILE; n += FEW)
      (squared ? spread<true> : spread<false>)(slots, weights + n, slopes, wide,
                                               rows.values + n * rows.pitch, rows.pitch, to + n * wide);
    for (Size n = 0; n < count && !whole; n++)
      __builtin_memcpy(out + n * side.width, to + n * wide, 4 * side.width);
  }

  const Tokens& side;
  const bool squared;
  const Size wide, size;
  Buffer centre, copy, spare, lanes;
  const float* tokens;
  Rows rows, next;
};
