// Matrix products of any size, for operands that are in the cache, and for large ones by panels.
// The blocking follows Goto and van de Geijn, "Anatomy of high-performance matrix multiplication"
// (2008).
#pragma once

#include <optional>

#include "launch.h"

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

// Some rows of a matrix: those `listed`, or without a list the first `count`.
struct Chosen {
  int64_t count;
  const int64_t* listed = nullptr;

  int64_t operator[](int64_t i) const { return listed ? listed[i] : i; }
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

// Multiplies a range of rows by a factor each.
struct Scale {
  int64_t columns;
  const float* factors;
  Rows rows;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    const auto [columns, factors, rows] = *this;  // a store could otherwise change the members
    for (int64_t i = range.begin; i < range.end; ++i) {
      const float factor = factors[i];
      for (int64_t j = 0; j < columns; ++j) rows[i][j] *= factor;
    }
  }
};

// Copies `factor` times a matrix of up to kTile rows into `to`, transposed.
template <int kTile>
TRACER_INLINE void CopyTransposed(const float* from, int64_t from_row, int64_t rows,
                                  int64_t columns, float* to, float factor = 1) {
  typedef float Four __attribute__((vector_size(16)));
  const int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (int64_t i = 0; i < whole_rows; i += 4) {
    for (int64_t j = 0; j < whole_columns; j += 4) {
      Four x[4];
      TRACER_UNROLL for (int n = 0; n < 4; ++n) x[n] = Load<Four>(from + (i + n) * from_row + j);
      TRACER_UNROLL for (int n = 0; n < 4; ++n) {
        Store(to + (j + n) * kTile + i, factor * Four{x[0][n], x[1][n], x[2][n], x[3][n]});
      }
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      to[j * kTile + i] = factor * from[i * from_row + j];
    }
  }
}

// c = bias + a @ b for a block of `c`: these of its columns, and a range of the chosen rows of `a`.
struct PanelProduct {
  static constexpr int64_t kTileRows = 6, kBlockRows = 96, kDepth = 256, kColumns = 256;
  static constexpr int64_t kOnStack = 4096;

  Chosen of_a, of_b;
  Range columns;
  Strided a, b;
  const float* bias;
  Rows c;
  float* sums;

  template <int kLanes>
  TRACER_INLINE void Run(Range rows) const {
    constexpr int kTile = kLanes == 16 ? 64 : 2 * kLanes;  // as many as the registers hold
    const int64_t depth = of_b.count, stretches = std::max<int64_t>((depth - 1) / kDepth + 1, 1);
    const int64_t deepest = std::min(depth, kDepth), tallest = RoundUp(rows.end - rows.begin, 6);
    const int64_t for_panels = deepest * std::min(kColumns, RoundUp(columns.end - columns.begin, kTile));
    const int64_t needed = for_panels + deepest * std::min(kBlockRows, tallest);
    alignas(64) float on_stack[kOnStack];  // a tiny product takes less time than an allocation
    std::optional<Scratch> on_heap;
    float* const panels = needed <= kOnStack ? on_stack : on_heap.emplace(needed);
    float* const block = panels + for_panels;
    for (int64_t j = columns.begin; j < columns.end; j += kColumns) {
      const int64_t width = std::min(kColumns, columns.end - j);
      for (int64_t stretch = 0; stretch < stretches; ++stretch) {
        const Range deep = Share(depth, stretch, stretches);
        const int64_t length = deep.end - deep.begin;
        PackPanels<kTile>(deep, j, width, panels);
        if (sums && rows.begin == 0) AddColumns<kTile>(panels, length, width, stretch, sums + j);
        for (int64_t i = rows.begin; i < rows.end; i += kBlockRows) {
          const Range own{i, std::min(i + kBlockRows, rows.end)};
          const float* from[kBlockRows];
          float* to[kBlockRows];
          const int64_t step = FindRows(own, deep, block, from, to);
          for (int64_t n = 0; n < width; n += kTile) {
            const float* const start = stretch || !bias ? nullptr : bias + j + n;
            for (int64_t m = 0; m < own.end - i; m += kTileRows) {
              Fill<kLanes, kTile>(std::min(kTileRows, own.end - i - m), width - n, length, from + m,
                                  step, panels + n * length, start, stretch > 0, to + m, j + n);
            }
          }
        }
      }
    }
  }

  // Each panel is [depth, kTile], with zeros past the last column.
  template <int kTile>
  TRACER_INLINE void PackPanels(Range deep, int64_t first, int64_t width, float* panels) const {
    const int64_t length = deep.end - deep.begin, whole = width / kTile * kTile;
    if (whole < width) std::fill_n(panels + whole * length, kTile * length, 0.0f);
    for (int64_t n = 0; b.column != 1 && n < width; n += kTile) {
      CopyTransposed<kTile>(b.From(deep.begin, first + n).data, b.column,
                            std::min<int64_t>(kTile, width - n), length, panels + n * length);
    }
    for (int64_t k = deep.begin; b.column == 1 && k < deep.end; ++k) {
      const float* const from = b.From(of_b[k], first).data;
      const float* const later = b.From(of_b[std::min(k + 4, deep.end - 1)], first).data;
      float* const to = panels + (k - deep.begin) * kTile;
      for (int64_t n = 0; n < whole; n += kTile) {
        __builtin_prefetch(later + n);
        std::memcpy(to + n * length, from + n, 4 * kTile);
      }
      std::copy(from + whole, from + width, to + whole * length);
    }
  }

  template <int kTile>
  TRACER_INLINE static void AddColumns(const float* panels, int64_t length, int64_t width, bool add,
                                       float* sums) {
    for (int64_t n = 0; n < width; n += kTile) {
      float total[kTile] = {};
      for (int64_t k = 0; k < length; ++k) {
        for (int t = 0; t < kTile; ++t) total[t] += panels[n * length + k * kTile + t];
      }
      for (int t = 0; t < kTile && n + t < width; ++t) sums[n + t] = total[t] + (add ? sums[n + t] : 0);
    }
  }

  // Points `from` at these rows of `a`, and `to` at those of `c`. Gives the step along a row of `a`.
  // A transposed `a`, whose steps would each miss the cache, is copied into `block` first.
  TRACER_INLINE int64_t FindRows(Range own, Range deep, float* block, const float** from,
                                 float** to) const {
    const int64_t height = own.end - own.begin, length = deep.end - deep.begin;
    for (int64_t m = 0; m < height; ++m) {
      from[m] = a.From(of_a[own.begin + m], deep.begin).data, to[m] = c[of_a[own.begin + m]];
    }
    const bool is_transposed = a.column != 1 || of_b.listed;
    if (is_transposed) {
      const int64_t whole = height / kTileRows * kTileRows;
      for (int64_t k = deep.begin; k < deep.end; ++k) {
        const float* const row = a.From(own.begin, of_b[k]).data;
        const float* const later = a.From(own.begin, of_b[std::min(k + 6, deep.end - 1)]).data;
        float* const place = block + (k - deep.begin) * kTileRows;
        for (int64_t m = 0; m < height; m += 16) __builtin_prefetch(later + m);
        for (int64_t m = 0; m < whole; m += kTileRows) {
          std::memcpy(place + m * length, row + m, 4 * kTileRows);
        }
        std::copy(row + whole, row + height, place + whole * length);
      }
      for (int64_t m = 0; m < height; ++m) from[m] = block + (m - m % kTileRows) * length + m % kTileRows;
    }
    std::fill(from + height, from + RoundUp(height, kTileRows), from[0]);
    return is_transposed ? kTileRows : 1;
  }

  // The corner [rows, columns] of a tile. It starts from `bias` if there is one, or with `add` from `c`.
  template <int kLanes, int kTile>
  TRACER_INLINE static void Fill(int64_t rows, int64_t columns, int64_t depth, const float* const* a,
                                 int64_t step, const float* b, const float* bias, bool add,
                                 float* const* c, int64_t first) {
    // With Load and Store, which copy bytes, GCC keeps the sums in memory.
    typedef float Floats __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
    constexpr int kCount = kTile / kLanes;
    typename Tile<kLanes, 1>::Floats sums[kTileRows][kCount];
    const float* left[kTileRows];
    TRACER_UNROLL for (int i = 0; i < kTileRows; ++i) {
      left[i] = a[i];
      if (i < rows) __builtin_prefetch(c[i] + first, 1);
      TRACER_UNROLL for (int j = 0; j < kCount; ++j) sums[i][j] = Floats{};
    }
    _Pragma("GCC unroll 2") for (int64_t k = 0; k < depth * step; k += step, b += kTile) {
      TRACER_UNROLL for (int i = 0; i < kTileRows; ++i) {
        TRACER_UNROLL for (int j = 0; j < kCount; ++j) {
          sums[i][j] += left[i][k] * reinterpret_cast<const Floats*>(b)[j];
        }
      }
    }
    if (rows == kTileRows && columns >= kTile) {
      TRACER_UNROLL for (int i = 0; i < kTileRows; ++i) {
        Floats* const to = reinterpret_cast<Floats*>(c[i] + first);
        const Floats* const start = add ? to : reinterpret_cast<const Floats*>(bias);
        TRACER_UNROLL for (int j = 0; j < kCount; ++j) to[j] = start ? start[j] + sums[i][j] : sums[i][j];
      }
      return;
    }
    Floats edge[kTileRows][kCount];
    TRACER_UNROLL for (int i = 0; i < kTileRows; ++i) {
      TRACER_UNROLL for (int j = 0; j < kCount; ++j) edge[i][j] = sums[i][j];
    }
    for (int64_t i = 0; i < rows; ++i) {
      float* const to = c[i] + first;
      const float *const start = add ? to : bias, *const sum = reinterpret_cast<float*>(edge[i]);
      for (int64_t j = 0; j < std::min<int64_t>(columns, kTile); ++j) {
        to[j] = sum[j] + (start ? start[j] : 0.0f);
      }
    }
  }
};

// c = bias + a @ b, over the chosen rows of `a` and of `b`. `bias` is one row or null. `sums`,
// unless null, gets b's column sums. If b's rows are listed, `a` is transposed and `b` is not.
void MultiplyByPanels(ffi::ThreadPool& pool, Chosen of_a, int64_t columns, Chosen of_b, Strided a,
                      Strided b, const float* bias, Rows c, float* sums) {
  const int64_t rows = of_a.count, most = std::max(rows / 24, columns / 64);
  const int64_t parts = PartsFor(pool, rows * columns * of_b.count, most);
  // Every part copies all of the operand that is not divided, so that is the smaller one.
  const bool by_rows = rows >= columns;
  const auto work = [&](int64_t part) {
    const Range own = by_rows ? Range{0, columns} : Share(columns, part, parts, 16);
    const Range its_rows = by_rows ? Share(rows, part, parts, 6) : Range{0, rows};
    RunWidest(PanelProduct{of_a, of_b, own, a, b, bias, c, sums}, its_rows);
  };
  parts > 1 ? ForEachPart(pool, parts, work) : work(0);
}

}  // namespace
}  // namespace tracer
