// What every kernel shares: ranges, scratch memory, and vectors of any width.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <new>
#include <utility>
#include <vector>

#define TRACER_INLINE inline __attribute__((always_inline))
#define TRACER_INLINE_LAMBDA __attribute__((always_inline))
#define TRACER_UNROLL _Pragma("GCC unroll 8")

namespace tracer {

struct Range {
  int64_t begin, end;
};

TRACER_INLINE Range Overlap(Range a, Range b) {
  return {std::max(a.begin, b.begin), std::min(a.end, b.end)};
}

TRACER_INLINE int64_t RoundUp(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

// A row of scratch is a little longer than it need be, so that rows fall in different cache sets.
TRACER_INLINE int64_t Spaced(int64_t floats) { return RoundUp(floats, 32) + 16; }

class Scratch {
 public:
  explicit Scratch(int64_t floats) : data_(new (kLine) float[floats]) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { operator delete[](data_, kLine); }
  operator float*() const { return data_; }

 private:
  static constexpr std::align_val_t kLine{64};
  float* data_;
};

// `kCount` vectors of `kLanes` columns: as much of a row as a kernel holds in registers.
template <int kLanesOfTile, int kCountOfTile>
struct Tile {
  static constexpr int kLanes = kLanesOfTile, kCount = kCountOfTile, kColumns = kLanes * kCount;
  typedef float Floats __attribute__((vector_size(4 * kLanes)));
  typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
  typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
};

template <class Vector>
TRACER_INLINE Vector Load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
TRACER_INLINE void Store(void* to, const Vector& vector) {
  std::memcpy(to, &vector, sizeof vector);
}

// The largest absolute value in some rows, or NaN if there is one: their bits are in that order.
TRACER_INLINE float Largest(const float* x, int64_t width, int64_t rows = 1, int64_t step = 0) {
  int32_t bits = 0;
  for (; rows > 0; --rows, x += step) {
    for (int64_t i = 0; i < width; ++i) bits = std::max(bits, Load<int32_t>(x + i) & 0x7fffffff);
  }
  return Load<float>(&bits);
}

// Covers `width` columns with tiles, widest first, and calls `visit(tile, first_column)` on each.
template <int kLanes, int kCount, class Visit>
TRACER_INLINE void ForEachTile(int64_t width, const Visit& visit, int64_t column = 0) {
  for (; column + kLanes * kCount <= width; column += kLanes * kCount) {
    visit(Tile<kLanes, kCount>{}, column);
  }
  if (column == width) return;
  if constexpr (kCount > 1) {
    ForEachTile<kLanes, kCount / 2>(width, visit, column);
  } else if constexpr (kLanes > 1) {
    ForEachTile<(kLanes > 4 ? kLanes / 2 : 1), 1>(width, visit, column);
  }
}

}  // namespace tracer
