// A few rows times a large matrix, as in decoding a token. Reading the matrix takes most of the time,
// so it is read once, in order and in place; XLA would repack it first, or use one thread.
#pragma once

#include "launch.h"

namespace tracer {
namespace {

// Adds x[:, range] @ matrix[range, :] to `result`, with `matrix` of shape [depth, columns].
struct ThinProduct {
  int64_t rows, depth, columns;
  const float *x, *matrix;
  float* result;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    int64_t k = range.begin;
    for (; k + 4 <= range.end; k += 4) Add<kLanes, 4>(k);
    for (; k < range.end; ++k) Add<kLanes, 1>(k);
  }

  template <int kLanes, int kDeep>
  TRACER_INLINE void Add(int64_t k) const {
    // Copies, since for all that the compiler knows a store to `result` could change the members.
    const int64_t rows = this->rows, depth = this->depth, columns = this->columns;
    const float *const left = x + k, *const right = matrix + k * columns;
    float* const sums = result;
    ForEachTile<kLanes, 2>(columns, [&](auto tile, int64_t column) TRACER_INLINE_LAMBDA {
      constexpr int kCount = tile.kCount;
      constexpr int kStep = tile.kLanes;
      using Floats = typename decltype(tile)::Floats;
      Floats held[kDeep][kCount];
      TRACER_UNROLL for (int d = 0; d < kDeep; ++d) {
        const float* const from = right + d * columns + column;
        __builtin_prefetch(from + kDeep * columns);
        TRACER_UNROLL for (int j = 0; j < kCount; ++j) held[d][j] = Load<Floats>(from + j * kStep);
      }
      for (int64_t i = 0; i < rows; ++i) {
        float* const to = sums + i * columns + column;
        Floats sum[kCount];
        TRACER_UNROLL for (int j = 0; j < kCount; ++j) sum[j] = Load<Floats>(to + j * kStep);
        TRACER_UNROLL for (int d = 0; d < kDeep; ++d) {
          TRACER_UNROLL for (int j = 0; j < kCount; ++j) sum[j] += left[i * depth + d] * held[d][j];
        }
        TRACER_UNROLL for (int j = 0; j < kCount; ++j) Store(to + j * kStep, Floats{sum[j]});
      }
    });
  }
};

// y = x @ matrix. Each thread reads one stretch of the matrix, into a sum of its own.
void MultiplyThin(ffi::ThreadPool& pool, int64_t rows, int64_t depth, int64_t columns,
                  const float* x, const float* matrix, float* y) {
  const int64_t work = (64 + rows) * depth * columns;
  const int64_t size = rows * columns, parts = PartsFor(pool, work, depth / 64);
  const Scratch sums((parts - 1) * Spaced(size));
  ForEachPart(pool, parts, [&](int64_t part) {
    float* const sum = part ? sums + (part - 1) * Spaced(size) : y;
    std::fill_n(sum, size, 0.0f);
    RunWidest(ThinProduct{rows, depth, columns, x, matrix, sum}, Share(depth, part, parts, 4));
  });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) y[i] += sums[(part - 1) * Spaced(size) + i];
  }
}

}  // namespace
}  // namespace tracer
