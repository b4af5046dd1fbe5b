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

// result[:, range] = x @ matrix[range, :].T, with `matrix` of shape [columns, depth].
struct ThinProductTransposed {
  int64_t rows, depth, columns;
  const float *x, *matrix;
  float* result;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    int64_t column = range.begin;
    for (; column + 8 <= range.end; column += 8) Fill<kLanes, 8>(column);
    for (; column < range.end; ++column) Fill<kLanes, 1>(column);
  }

  template <int kLanes, int kWide>
  TRACER_INLINE void Fill(int64_t column) const {
    using Floats = typename Tile<kLanes, 1>::Floats;
    const float* const right = matrix + column * depth;
    const int64_t whole = depth / kLanes * kLanes;
    for (int64_t i = 0; i < rows; ++i) {
      const float* const left = x + i * depth;
      Floats sums[kWide];
      TRACER_UNROLL for (int j = 0; j < kWide; ++j) sums[j] = Floats{};
      for (int64_t k = 0; k < whole; k += kLanes) {
        const Floats factor = Load<Floats>(left + k);
        TRACER_UNROLL for (int j = 0; j < kWide; ++j) {
          sums[j] += factor * Load<Floats>(right + j * depth + k);
        }
        // The next rows of the matrix, in the order of memory.
        for (int line = 0; line < kWide * kLanes; line += 16) {
          __builtin_prefetch(right + kWide * (depth + k) + line);
        }
      }
      TRACER_UNROLL for (int j = 0; j < kWide; ++j) {
        float lanes[kLanes], total = 0;
        Store(lanes, Floats{sums[j]});
        for (int n = 0; n < kLanes; ++n) total += lanes[n];
        for (int64_t k = whole; k < depth; ++k) total += left[k] * right[j * depth + k];
        result[i * columns + column + j] = total;
      }
    }
  }
};

// y = x @ matrix, or with the matrix transposed.
void MultiplyThin(ffi::ThreadPool& pool, bool transposed, int64_t rows, int64_t depth,
                  int64_t columns, const float* x, const float* matrix, float* y) {
  const int64_t work = (32 + rows) * depth * columns;
  if (transposed) {
    const ThinProductTransposed kernel{rows, depth, columns, x, matrix, y};
    return Spread(pool, kernel, columns, work, 16, 4);
  }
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
