// Which rows of an array hold data, when the array is stored at a capacity.
#pragma once

#include "vectors.h"

namespace tracer {

// The first `rows` rows of each of the first `groups` groups. Groups are `stride` rows apart.
struct Live {
  int64_t groups, rows, stride;

  static Live All(int64_t rows) { return {1, rows, rows}; }

  int64_t count() const { return groups * rows; }

  // `range` counts live rows. Calls `visit(first stored row, rows, rows before)` on each run of
  // them that lies together, and once if there are none.
  template <class Visit>
  void ForEachRun(Range range, const Visit& visit) const {
    if (rows == stride || range.begin >= range.end) {
      return visit(range.begin, std::max<int64_t>(range.end - range.begin, 0), 0);
    }
    for (int64_t i = range.begin, run; i < range.end; i += run) {
      run = std::min(rows - i % rows, range.end - i);
      visit(i / rows * stride + i % rows, run, i - range.begin);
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
