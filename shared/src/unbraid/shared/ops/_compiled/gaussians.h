// The mixture step's arithmetic on the slots alone, as `_fused/slots.py` defines it. Each of these
// replaces a dozen small operations. A row is one slot of one image; centres are one per image.

struct Slots { Size rows, per_image, width; };

#define EACH_ROW \
  _Pragma("omp parallel for num_threads(threads)") for (Size row = 0; row < s.rows; row++)

// probes (rows, 2 width) multiply [x, x²]. The bias is only made if there are log weights.
extern "C" void gaussians(const Slots& s, const float* q, const float* var, const float* centres,
                          const float* log_weight, float* probes, float* bias, int threads) {
  EACH_ROW {
    const Size D = s.width, first = row * D;
    const float* centre = centres + row / s.per_image * D;
    float squares = 0, *probe = probes + 2 * first;
#pragma omp simd reduction(+ : squares)
    for (Size d = 0; d < D; d++) {
      const float offset = q[first + d] - centre[d], precision = 1 / var[first + d];
      probe[d] = offset * precision, probe[D + d] = precision / -2;
      squares += offset * probe[d];
    }
    if (!log_weight) continue;
    double logs = 0;
    for (Size d = 0; d < D; d += 6) {  // a double holds the product of any six floats
      double product = 1;
      for (Size i = d; i < least(d + 6, D); i++) product *= var[first + i];
      logs += __builtin_log(product);
    }
    bias[row] = log_weight[row] - (logs + squares) / 2;
  }
}

// From Σ (r + eps) [x, x²] and Σ (r + eps).
extern "C" void moments(const Slots& s, const float* sums, const float* totals,
                        const float* centres, float* mean, float* spread, float floor, int threads) {
  EACH_ROW {
    const Size D = s.width, first = row * D;
    const float *centre = centres + row / s.per_image * D, scale = 1 / totals[row];
#pragma omp simd
    for (Size d = 0; d < D; d++) {
      const float middle = sums[2 * first + d] * scale;
      const float var = sums[2 * first + D + d] * scale - middle * middle;
      mean[first + d] = middle + centre[d], spread[first + d] = (var < 0 ? 0 : var) + floor;
    }
  }
}

// The gradients of those sums, and `level`, which is that of the total.
extern "C" void moments_backward(const Slots& s, const float* mean, const float* spread,
                                 const float* totals, const float* centres, const float* d_mean,
                                 const float* d_spread, float* d_sums, float* level, float floor,
                                 int threads) {
  EACH_ROW {
    const Size D = s.width, first = row * D;
    const float *centre = centres + row / s.per_image * D, scale = 1 / totals[row];
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (Size d = 0; d < D; d++) {
      const float middle = mean[first + d] - centre[d], of_squares = d_spread[first + d] * scale;
      const float of_values = d_mean[first + d] * scale - 2 * middle * of_squares;
      d_sums[2 * first + d] = of_values, d_sums[2 * first + D + d] = of_squares;
      sum += of_values * middle + of_squares * (spread[first + d] - floor + middle * middle);
    }
    level[row] = -sum;
  }
}

extern "C" void gaussians_backward(const Slots& s, const float* q, const float* var,
                                   const float* centres, const float* d_probes, const float* d_bias,
                                   float* d_q, float* d_var, int threads) {
  EACH_ROW {
    const Size D = s.width, first = row * D;
    const float *centre = centres + row / s.per_image * D, total = d_bias[row];
#pragma omp simd
    for (Size d = 0; d < D; d++) {
      const float offset = q[first + d] - centre[d], precision = 1 / var[first + d];
      const float d_x = d_probes[2 * first + d], pull = d_x - offset * total;
      const float scatter = d_probes[2 * first + D + d] - offset * (d_x + pull);
      d_q[first + d] = precision * pull;
      d_var[first + d] = precision * (precision * scatter - total) / 2;
    }
  }
}
