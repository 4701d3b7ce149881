// The machine's limits, measured without Downhaul: multiply-adds on registers, and plain reads.

#include <omp.h>
#include <stdint.h>

#ifdef __AVX512F__
#define VECTOR_BYTES 64
#else
#define VECTOR_BYTES 32
#endif

// More than the latency of a multiply-add times the number that can start in a cycle.
#define CHAINS 12
#define PIECES 256

typedef float Singles __attribute__((vector_size(VECTOR_BYTES)));
typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t Words __attribute__((vector_size(VECTOR_BYTES)));

// Each chain starts elsewhere, so that the compiler cannot merge them.
#define DEFINE_MULTIPLY_ADDS(name, Vector, Element)                                                \
  double name(int64_t count, double seed) {                                                        \
    int64_t lanes = sizeof(Vector) / sizeof(Element);                                              \
    int64_t steps = count / (lanes * CHAINS * PIECES);                                             \
    double total = 0;                                                                              \
    _Pragma("omp parallel for schedule(dynamic) reduction(+ : total)") for (int piece = 0;         \
                                                                            piece < PIECES;        \
                                                                            ++piece) {             \
      Vector factor = (Vector){0} + (Element)seed, sums[CHAINS];                                   \
      for (int i = 0; i < CHAINS; ++i)                                                             \
        sums[i] = factor * (Element)(piece + i);                                                   \
      for (int64_t step = 0; step < steps; ++step)                                                 \
        for (int i = 0; i < CHAINS; ++i)                                                           \
          sums[i] = sums[i] * factor + factor;                                                     \
      for (int i = 1; i < CHAINS; ++i)                                                             \
        sums[0] += sums[i];                                                                        \
      for (int lane = 0; lane < lanes; ++lane)                                                     \
        total += sums[0][lane];                                                                    \
    }                                                                                              \
    return total;                                                                                  \
  }

DEFINE_MULTIPLY_ADDS(multiply_adds_float32, Singles, float)
DEFINE_MULTIPLY_ADDS(multiply_adds_float64, Doubles, double)

// Each thread reads several streams at once, as one alone may not keep the memory busy.
uint64_t read_bytes(const Words *data, int64_t bytes, int64_t streams) {
  uint64_t total = 0;
#pragma omp parallel reduction(+ : total)
  {
    int64_t length = bytes / (2 * sizeof(Words) * streams * omp_get_num_threads()) * 2;
    const Words *share = data + omp_get_thread_num() * streams * length;
    Words sum = {0};
    for (int64_t i = 0; i < length; i += 2)
      for (int64_t stream = 0; stream < streams; ++stream)
        sum += share[stream * length + i] ^ share[stream * length + i + 1];
    for (unsigned lane = 0; lane < sizeof(Words) / sizeof(uint64_t); ++lane)
      total += sum[lane];
  }
  return total;
}
