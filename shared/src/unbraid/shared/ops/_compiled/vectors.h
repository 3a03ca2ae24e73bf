// What the kernels are built from: vectors of W floats, and one small matrix product.

#if defined(__AVX512F__)
constexpr int W = 16, ROWS = 8;  // ROWS by two vectors of sums stay in registers
#define LANES(f) FOUR(f, 0), FOUR(f, 4), FOUR(f, 8), FOUR(f, 12)
#elif defined(__AVX2__)
constexpr int W = 8, ROWS = 6;
#define LANES(f) FOUR(f, 0), FOUR(f, 4)
#else
constexpr int W = 4, ROWS = 6;
#define LANES(f) FOUR(f, 0)
#endif
#define FOUR(f, i) f(i), f(i + 1), f(i + 2), f(i + 3)

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Bits{__VA_ARGS__})
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH(i, count) _Pragma("omp simd") for (Size i = 0; i < (count); i++)

using Size = long long;
typedef float Vector __attribute__((vector_size(4 * W), aligned(4), may_alias));
typedef int Bits __attribute__((vector_size(4 * W)));

constexpr int TILE = 2 * W;  // tokens or points at a time
constexpr float LOG2E = 1.44269504f, INF = __builtin_inff();

INLINE Vector& at(float* place) { return *(Vector*)place; }
INLINE Vector at(const float* place) { return *(const Vector*)place; }
INLINE Vector all(float value) { return value - Vector{}; }
INLINE Vector greater(Vector a, Vector b) { return a < b ? b : a; }
INLINE Vector held(Vector v) {  // in a register; GCC would load it again for each use
#ifdef __AVX2__
  asm("" : "+v"(v));
#endif
  return v;
}
INLINE Size least(Size a, Size b) { return a < b ? a : b; }
// The next few of `rows`. A last pass of one or two would wait on its own sums.
INLINE Size portion(Size rows) { return rows <= ROWS ? rows : rows < 2 * ROWS ? (rows + 1) / 2 : ROWS; }
INLINE Size padded(Size size) { return (size + TILE - 1) / TILE * TILE; }

// `count` of a tile's values, and zeros.
INLINE void load(const float* from, Size count, float* to) {
  if (count == TILE) at(to) = at(from), at(to + W) = at(from + W);
  else for (int n = 0; n < TILE; n++) to[n] = n < count ? from[n] : 0;
}

INLINE void store(const float* from, Size count, float* to) {
  if (count == TILE) at(to) = at(from), at(to + W) = at(from + W);
  else __builtin_memcpy(to, from, 4 * count);
}

// Zeros, on a cache line's boundary.
struct Buffer {
  explicit Buffer(Size count) : block(new float[count + 16]()) {}
  ~Buffer() { delete[] block; }
  operator float*() const { return (float*)(((Size)block + 63) & -64); }
  float* const block;
};

// 2^x, or 0 below `lowest`. NaN stays NaN. The polynomial is within rounding on -1/2..1/2.
INLINE Vector power_of_two(Vector x, float lowest) {
  const float rounder = 12582912.0f + 127;  // adding it leaves the exponent in the last bits
  Vector shifted = x + rounder, f = x - (shifted - rounder), sum = all(1.5370715e-04f);
  const float terms[] = {0.0013399858f, 0.0096183733f, 0.05550329f, 0.24022648f, 0.69314721f, 1};
  UNROLLED for (int i = 0; i < 6; i++) sum = sum * f + terms[i];
  return x < lowest ? Vector{} : sum * (Vector)((Bits)shifted << 23);
}

struct Left { const float* values; Size row_pitch, inner_pitch; };
struct Right { const float* values; Size pitch, gap; };  // two columns of vectors, `gap` apart
struct Sums { float* values; Size pitch, gap; };
enum Powers { PLAIN, BOTH };  // of the right side; BOTH is one column and its square

template <int R, Powers P, bool ADD>
static void block(Left a, Right b, Size inner, Sums c) {
  Vector first[R], second[R];
  UNROLLED for (int r = 0; r < R; r++) first[r] = second[r] = Vector{};
  for (Size i = 0; i < inner; i++, a.values += a.inner_pitch, b.values += b.pitch) {
    Vector u = at(b.values), v = P == BOTH ? u : at(b.values + b.gap);
    if (P == BOTH) v *= v;
    UNROLLED for (int r = 0; r < R; r++) {
      first[r] += a.values[r * a.row_pitch] * u;
      second[r] += a.values[r * a.row_pitch] * v;
    }
  }
  UNROLLED for (int r = 0; r < R; r++) {
    float* row = c.values + r * c.pitch;
    at(row) = ADD ? at(row) + first[r] : first[r];
    at(row + c.gap) = ADD ? at(row + c.gap) + second[r] : second[r];
  }
}

// c = a b, or c += a b.
template <Powers P, bool ADD, int R = ROWS>
static void product(Size rows, Left a, Right b, Size inner, Sums c) {
  for (; rows && portion(rows) == R; rows -= R, a.values += R * a.row_pitch, c.values += R * c.pitch)
    block<R, P, ADD>(a, b, inner, c);
  if constexpr (R > 1)
    if (rows) product<P, ADD, R - 1>(rows, a, b, inner, c);
}
