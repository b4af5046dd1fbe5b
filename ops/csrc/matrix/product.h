// Matrix products of any size, for operands that are in the cache, and for large ones by panels.
// The blocking follows Goto and van de Geijn, "Anatomy of high-performance matrix multiplication"
// (2008).
#pragma once

#include <numeric>

#include "launch.h"
#include "matrix/live.h"

namespace tracer {
namespace {

// Element [i, j] is at data[i * row + j * column].
struct Strided {
  const float* data;
  int64_t row, column = 1;

  Strided From(int64_t i, int64_t j) const { return {data + i * row + j * column, row, column}; }
  Strided Transposed() const { return {data, column, row}; }
};

// A matrix to write to, whose rows are contiguous.
struct Rows {
  float* data;
  int64_t row;

  float* operator[](int64_t i) const { return data + i * row; }
  Rows From(int64_t i, int64_t j) const { return {data + i * row + j, row}; }
  operator Strided() const { return {data, row}; }
};

constexpr Strided kZeros{nullptr, 0};

// c = start + a @ b, for a range of rows. The rows of `b` and `start` are contiguous.
struct SmallProduct {
  int64_t columns, depth;
  Strided a, b, start;
  Rows c;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    constexpr int kCount = kLanes == 16 ? 4 : 2;  // as many as the registers hold, for six rows
    ForEachTile<kLanes, kCount>(columns, [&](auto tile, int64_t j) TRACER_INLINE_LAMBDA {
      int64_t i = range.begin;
      for (; i + 6 <= range.end; i += 6) Fill<decltype(tile), 6>(i, j);
      for (; i + 3 <= range.end; i += 3) Fill<decltype(tile), 3>(i, j);
      for (; i + 2 <= range.end; i += 2) Fill<decltype(tile), 2>(i, j);
      for (; i < range.end; ++i) Fill<decltype(tile), 1>(i, j);
    });
  }

  template <class Tile, int kRows>
  TRACER_INLINE void Fill(int64_t row, int64_t column) const {
    // With Load and Store, which copy bytes, GCC keeps the sums in memory.
    typedef float Floats __attribute__((vector_size(4 * Tile::kLanes), aligned(4), may_alias));
    const int64_t a_row = a.row, a_step = a.column, b_row = b.row;
    const float *left = a.data + row * a_row, *right = b.data + column;
    const Rows to = c.From(row, column);
    typename Tile::Floats sums[kRows][Tile::kCount];
    TRACER_UNROLL for (int i = 0; i < kRows; ++i) {
      TRACER_UNROLL for (int j = 0; j < Tile::kCount; ++j) {
        __builtin_prefetch(to[i] + j * Tile::kLanes, 1);
        sums[i][j] = Floats{};
      }
    }
    for (int64_t k = depth; k > 0; --k, left += a_step, right += b_row) {
      TRACER_UNROLL for (int i = 0; i < kRows; ++i) {
        TRACER_UNROLL for (int j = 0; j < Tile::kCount; ++j) {
          sums[i][j] += left[i * a_row] * reinterpret_cast<const Floats*>(right)[j];
        }
      }
    }
    const Strided from = start;
    TRACER_UNROLL for (int i = 0; i < kRows; ++i) {
      TRACER_UNROLL for (int j = 0; j < Tile::kCount; ++j) {
        if (from.data) {
          sums[i][j] += reinterpret_cast<const Floats*>(from.From(row + i, column).data)[j];
        }
        reinterpret_cast<Floats*>(to[i])[j] = sums[i][j];
      }
    }
  }
};

void Multiply(int64_t rows, int64_t columns, int64_t depth, Strided a, Strided b, Strided start,
              Rows c) {
  RunWidest(SmallProduct{columns, depth, a, b, start, c}, {0, rows});
}

// to = factor * from, for a range of rows.
struct Copy {
  int64_t columns;
  Strided from;
  float factor;
  Rows to;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    const auto [columns, from, factor, to] = *this;  // a store could otherwise change the members
    if (from.column == 1) {
      for (int64_t i = range.begin; i < range.end; ++i) {
        for (int64_t j = 0; j < columns; j += 16) __builtin_prefetch(from.From(i + 8, j).data);
        for (int64_t j = 0; j < columns; ++j) to[i][j] = factor * from.data[i * from.row + j];
      }
      return;
    }
    for (int64_t first = range.begin; first < range.end; first += 16) {
      const int64_t last = std::min(first + 16, range.end);
      for (int64_t j = 0; j < columns; ++j) {
        for (int64_t i = first; i < last; ++i) to[i][j] = factor * *from.From(i, j).data;
      }
    }
  }
};

// c = bias + a @ b, over the live rows of `a` and of `b`. `bias` is one row or null. `sums`, unless
// null, gets b's column sums.
void MultiplyByPanels(ffi::ThreadPool& pool, Live of_a, int64_t columns, Live of_b, Strided a,
                      Strided b, const float* bias, Rows c, float* sums) {
  const int64_t rows = of_a.count(), depth = of_b.count();
  constexpr int64_t kPanel = 64, kDepth = 384, kMostRows = 1536;
  constexpr float kOne = 1;
  const int64_t panels = RoundUp(columns, kPanel) / kPanel;
  const int64_t threads = PartsFor(pool, rows * columns * depth, panels * rows);
  // Each block of rows copies its panels again, so there are only as many as keep threads busy.
  const int64_t blocks = std::max(rows / kMostRows + 1, threads / std::gcd(threads, panels));
  const int64_t stretches = std::max<int64_t>(RoundUp(depth, kDepth) / kDepth, 1);
  const auto work = [&](int64_t part) {
    const Range own = Share(rows, part / panels, blocks, 6);
    const int64_t j = part % panels * kPanel, width = std::min(kPanel, columns - j);
    const Scratch scratch(kDepth * kPanel);
    const Rows panel{scratch, kPanel};
    for (int64_t stretch = 0; stretch < stretches; ++stretch) {
      const Range deep = Share(depth, stretch, stretches);
      of_b.ForEachRun(deep, [&](int64_t k, int64_t count, int64_t done) {
        RunWidest(Copy{width, b.From(k, j), 1, panel.From(done, 0)}, {0, count});
      });
      of_a.ForEachRun(own, [&](int64_t i, int64_t height, int64_t) {
        const Rows to = c.From(i, j);
        of_b.ForEachRun(deep, [&](int64_t k, int64_t count, int64_t done) {
          const Strided start = stretch || done ? to : bias ? Strided{bias + j, 0} : kZeros;
          Multiply(height, width, count, a.From(i, k), panel.From(done, 0), start, to);
        });
      });
      if (sums && part < panels) {
        const Rows total{sums + j, 0};
        const Strided start = stretch ? total : kZeros;
        Multiply(1, width, deep.end - deep.begin, {&kOne, 0, 0}, panel, start, total);
      }
    }
  };
  if (threads > 1) return ForEachPart(pool, blocks * panels, work);
  for (int64_t part = 0; part < blocks * panels; ++part) work(part);
}

}  // namespace
}  // namespace tracer
