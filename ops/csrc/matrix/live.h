// Which rows of an array hold data, when the array is stored at a capacity.
#pragma once

#include <numeric>

#include "vectors.h"

namespace tracer {

// The first `rows` rows of each of the first `groups` groups. Groups are `stride` rows apart.
struct Live {
  int64_t groups, rows, stride;

  int64_t count() const { return groups * rows; }

  // Where each live row is stored.
  std::vector<int64_t> Listed() const {
    std::vector<int64_t> found(count());
    for (int64_t group = 0; group < groups; ++group) {
      std::iota(found.begin() + group * rows, found.begin() + (group + 1) * rows, group * stride);
    }
    return found;
  }

  // `range` counts live rows. Calls `visit` on each run of them that is stored together.
  template <class Visit>
  void ForEachRun(Range range, const Visit& visit) const {
    for (int64_t i = range.begin, run; i < range.end; i += run) {
      run = rows == stride ? range.end - i : std::min(rows - i % rows, range.end - i);
      const int64_t first = i / rows * stride + i % rows;
      visit(Range{first, first + run});
    }
  }

  // A Ragged's spare rows must be finite. Those between groups belong to a tensor at a capacity,
  // which may hold anything.
  void ClearSpare(float* data, int64_t stored_rows, int64_t width) const {
    const int64_t end = groups ? (groups - 1) * stride + rows : 0;
    std::fill(data + end * width, data + stored_rows * width, 0.0f);
  }
};

}  // namespace tracer
