// The kernel density of whitened points. A thread owns a tile of x and walks through all of y, so
// the result does not depend on the number of threads. Logits and log sums are in bits.

struct Points { const float *values, *halves; Size count; };  // halves are -‖x‖² / 2
enum Diagonal { AS_IS, ZERO, LEFT_OUT };

constexpr int CHUNK = 48;      // points of y at a time
constexpr float FAINT = -86;   // far below rounding, and above the denormals, which are slow

struct Pairs {
  Pairs(const Points& x, const Points& y, Size width, int diagonal)
      : x(x), y(y), width(width), diagonal(diagonal), columns(width * TILE), logits(CHUNK * TILE) {}

  void own(Size start) {
    first = start, count = least(TILE, x.count - first);
    load(x.halves + first, count, halves);
    for (int n = 0; n < TILE; n++)
      for (Size d = 0; d < width; d++)
        columns[d * TILE + n] = n < count ? LOG2E * x.values[(first + n) * width + d] : 0;
  }

  // Fill `logits` with the tile's pairs with a chunk of y, and return how many of those there are.
  Size meet(Size other) {
    const Size rows = least(CHUNK, y.count - other);
    for (Size j = 0; j < rows; j++)
      for (int n = 0; n < TILE; n += W)
        at(logits + j * TILE + n) = LOG2E * (at(halves + n) + y.halves[other + j]);
    const Left left = {y.values + other * width, width, 1};
    product<PLAIN, true>(rows, left, {columns, TILE, W}, width, {logits, TILE, W});
    if (diagonal != AS_IS)
      for (Size i = first > other ? first : other; i < least(first + count, other + rows); i++)
        logits[(i - other) * TILE + i - first] = diagonal == ZERO ? 0 : -INF;
    return rows;
  }

  const Points &x, &y;
  const Size width, diagonal;
  Size first = 0, count = 0;
  float halves[TILE];
  Buffer columns, logits;
};

// Gives each x its greatest logit, and the sum over y of 2^(logit - that).
extern "C" void density(const Points& x, const Points& y, float* tops, float* sums, Size width,
                        int diagonal, int threads) {
#pragma omp parallel num_threads(threads)
  {
    Pairs pairs(x, y, width, diagonal);
#pragma omp for schedule(dynamic)
    for (Size first = 0; first < x.count; first += TILE) {
      pairs.own(first);
      Vector top[2] = {all(-3e38f), all(-3e38f)}, sum[2] = {};
      for (Size other = 0; other < y.count; other += CHUNK) {
        const Size rows = pairs.meet(other);
        for (int h = 0; h < 2; h++) {
          const float* logits = pairs.logits + h * W;
          Vector most = top[h], more = {};
          for (Size j = 0; j < rows; j++) most = greater(most, at(logits + j * TILE));
          for (Size j = 0; j < rows; j++) more += power_of_two(at(logits + j * TILE) - most, FAINT);
          sum[h] = sum[h] * power_of_two(top[h] - most, FAINT) + more, top[h] = most;
        }
      }
      store((float*)top, pairs.count, tops + first);
      store((float*)sum, pairs.count, sums + first);
    }
  }
}

// The same among one set, where each point's greatest logit is its own 0, from half the pairs.
// Each group of tiles adds to a row of `sums` (groups, N), which starts at 0.
extern "C" void own_density(const Points& x, const Points&, float* sums, Size groups, Size width,
                            int diagonal, int threads) {
#pragma omp parallel num_threads(threads)
  {
    Pairs pairs(x, x, width, diagonal);
    Buffer later(x.count * W);
#pragma omp for schedule(dynamic)
    for (Size group = 0; group < groups; group++) {
      float* const row = sums + group * x.count;
      for (Size first = group * TILE; first < x.count; first += groups * TILE) {
        pairs.own(first);
        Vector sum[2] = {};
        for (Size other = first; other < x.count; other += CHUNK)
          for (Size j = 0, rows = pairs.meet(other); j < rows; j++) {
            const Vector low = power_of_two(at(pairs.logits + j * TILE), FAINT);
            const Vector high = power_of_two(at(pairs.logits + j * TILE + W), FAINT);
            sum[0] += low, sum[1] += high;
            if (other + j >= first + TILE) at(later + (other + j) * W) += low + high;
          }
        for (Size n = 0; n < pairs.count; n++) row[first + n] = sum[n / W][n % W];
      }
      for (Size i = 0; i < x.count; i++) {
        for (int n = 0; n < W; n++) row[i] += later[i * W + n];
        at(later + i * W) = Vector{};
      }
    }
  }
}

// One side's log sums and the gradient of its outputs, or nulls if it has no outputs.
// Gradients without log sums have been divided by their sums already.
struct Pull { const float *log_sums, *gradient; };

// out[i] = Σ_j w[i, j] (y[j] - x[i]), where w adds up each side's softmax times its gradient.
extern "C" void density_backward(const Points& x, const Points& y, const Pull& of_x,
                                 const Pull& of_y, float* out, Size width, int diagonal,
                                 int threads) {
#pragma omp parallel num_threads(threads)
  {
    Pairs pairs(x, y, width, diagonal);
    Buffer pulled(width * TILE);
#pragma omp for schedule(dynamic)
    for (Size first = 0; first < x.count; first += TILE) {
      pairs.own(first);
      float log_sums[TILE] = {}, gradient[TILE] = {}, total[TILE] = {};
      if (of_x.log_sums) load(of_x.log_sums + first, pairs.count, log_sums);
      if (of_x.gradient) load(of_x.gradient + first, pairs.count, gradient);
      __builtin_memset(pulled, 0, 4 * width * TILE);
      for (Size other = 0; other < y.count; other += CHUNK) {
        const Size rows = pairs.meet(other);
        for (int n = 0; n < TILE; n += W) {
          Vector sum = {};
          for (Size j = 0; j < rows; j++) {
            Vector logit = at(pairs.logits + j * TILE + n), w = {};
            if (!of_x.log_sums && of_x.gradient)
              w = (at(gradient + n) + of_y.gradient[other + j]) * power_of_two(logit, FAINT);
            if (of_x.log_sums)
              w += at(gradient + n) * power_of_two(logit - at(log_sums + n), FAINT);
            if (of_y.log_sums)
              w += of_y.gradient[other + j] * power_of_two(logit - of_y.log_sums[other + j], FAINT);
            sum += at(pairs.logits + j * TILE + n) = w;
          }
          at(total + n) += sum;
        }
        const Left left = {y.values + other * width, 1, width};
        product<PLAIN, true>(width, left, {pairs.logits, TILE, W}, rows, {pulled, TILE, W});
      }
      for (Size n = 0, i = first * width; n < pairs.count; n++)
        for (Size d = 0; d < width; d++, i++) out[i] = pulled[d * TILE + n] - total[n] * x.values[i];
    }
  }
}
