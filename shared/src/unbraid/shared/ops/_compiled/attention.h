// A transformer's attention in bfloat16, for heads of 64 channels, with AVX-512's dot products.
// The logits and the sums stay in float32. A word is two neighbouring bfloat16 values.

#include <immintrin.h>

typedef unsigned Word;
constexpr int HEAD = 64, BLOCK = 6;

// out[BLOCK, 64] = left[BLOCK, words] right[words, 64]
inline void dots(const Word* const* left, const Word* right, Size words, float* out, Size step) {
  __m512 sums[BLOCK][4] = {};
  for (Size w = 0; w < words; w++) {
    UNROLLED for (int r = 0; r < BLOCK; r++) {
      const __m512bh pair = (__m512bh)_mm512_set1_epi32(left[r][w]);
      UNROLLED for (int c = 0; c < 4; c++) {
        const __m512bh column = (__m512bh)_mm512_loadu_si512(right + w * HEAD + c * W);
        sums[r][c] = _mm512_dpbf16_ps(sums[r][c], pair, column);
      }
    }
  }
  UNROLLED for (int r = 0; r < BLOCK; r++)
    UNROLLED for (int c = 0; c < 4; c++) _mm512_storeu_ps(out + r * step + c * W, sums[r][c]);
}

inline void store_halves(Vector low, Vector high, void* place) {
  _mm512_storeu_si512(place, (__m512i)_mm512_cvtne2ps_pbh(high, low));
}

// All four tensors are contiguous (batch, count, heads, 64).
extern "C" void attention(const Word* q, const Word* k, const unsigned short* v, Word* out,
                          Size batch, Size count, Size heads, float scale, int threads) {
  const Size padded = (count + HEAD - 1) / HEAD * HEAD, step = heads * HEAD / 2;
#pragma omp parallel num_threads(threads)
  {
    Buffer room(padded * HEAD), logits(BLOCK * padded), weights(BLOCK * padded / 2);
    Word *keys = (Word*)(float*)room, *values = keys + padded * HEAD / 2;
#pragma omp for schedule(dynamic)
    for (Size job = 0; job < batch * heads; job++) {
      const Size first = job / heads * count * step + job % heads * HEAD / 2;
      __builtin_memset(keys, 0, 4 * padded * HEAD);
      for (Size n = 0; n < count; n++) {
        for (int w = 0; w < HEAD / 2; w++)
          keys[(n / HEAD * HEAD / 2 + w) * HEAD + n % HEAD] = k[first + n * step + w];
        for (int d = 0; d < HEAD; d++)
          values[n / 2 * HEAD + d] |= Word(v[2 * (first + n * step) + d]) << (n % 2 * 16);
      }
      for (Size top = 0; top < count; top += BLOCK) {
        const Word *queries[BLOCK], *shares[BLOCK];
        float totals[BLOCK], mixed[BLOCK * HEAD];
        for (int r = 0; r < BLOCK; r++) queries[r] = q + first + least(top + r, count - 1) * step;
        for (Size n = 0; n < padded; n += HEAD)
          dots(queries, keys + n * HEAD / 2, HEAD / 2, logits + n, padded);
        for (int r = 0; r < BLOCK; r++) {
          float *row = logits + r * padded, *halves = weights + r * padded / 2;
          for (Size n = count; n < padded; n++) row[n] = -1e30f;
          Vector most = at(row), sum = {};
          for (Size n = W; n < padded; n += W) most = greater(most, at(row + n));
          const float gain = scale * LOG2E, shift = gain * _mm512_reduce_max_ps(most);
          for (Size n = 0; n < padded; n += 2 * W) {
            const Vector low = power_of_two(at(row + n) * gain - shift, -86);
            const Vector high = power_of_two(at(row + n + W) * gain - shift, -86);
            sum += low + high;
            store_halves(low, high, halves + n / 2);
          }
          totals[r] = _mm512_reduce_add_ps(sum), shares[r] = (const Word*)halves;
        }
        dots(shares, values, (count + 1) / 2, mixed, HEAD);
        for (int r = 0; r < least(BLOCK, count - top); r++)
          for (int d = 0; d < HEAD; d += 2 * W) {
            const float *row = mixed + r * HEAD + d, gain = 1 / totals[r];
            store_halves(at(row) * gain, at(row + W) * gain, out + first + (top + r) * step + d / 2);
          }
      }
    }
  }
}
