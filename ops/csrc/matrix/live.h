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

  void ClearSpare(float* data, int64_t stored_rows, int64_t width) const {
    for (int64_t group = 0; group < groups; ++group) {
      std::fill_n(data + (group * stride + rows) * width, (stride - rows) * width, 0.0f);
    }
    std::fill(data + groups * stride * width, data + stored_rows * width, 0.0f);
  }
};

}  // namespace tracer
