/* Vectors as wide as the processor's. They need the extensions of GCC or Clang. */

#include <stdint.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define larger _mm512_max_ps
#define LANES 16
#elif defined(__AVX__)
#include <immintrin.h>
#define larger _mm256_max_ps
#define LANES 8
#else
#define LANES 4
#endif

#define UNROLLED _Pragma("GCC unroll 16")

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t ints __attribute__((vector_size(4 * LANES), aligned(4)));

static inline ints where(ints condition, ints then, ints otherwise) {
    return (condition & then) | (~condition & otherwise);
}

#ifndef larger
static inline floats larger(floats a, floats b) { return (floats)where(a > b, (ints)a, (ints)b); }
#endif

/* For x of 0 or less. The polynomial is a minimax fit, good to 1e-7. A NaN stays one. */
static inline floats power_of_two(floats x) {
    const float rounder = 0x1.8p23f; /* Adding it leaves the nearest whole number in the lowest bits. */
    x = larger((floats){0} - 100, x);
    floats shifted = x + rounder, fraction = x - (shifted - rounder);
    floats power = (floats){0} + 1.326472721e-03f;
    power = power * fraction + 9.671512812e-03f;
    power = power * fraction + 5.550733745e-02f;
    power = power * fraction + 2.402224208e-01f;
    power = power * fraction + 6.931469776e-01f;
    power = power * fraction + 1;
    return power * (floats)(((ints)shifted + 127) << 23);
}
