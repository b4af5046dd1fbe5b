// Adam's update of a parameter and its two moments, in one pass and in place.
#pragma once

#include "vectors.h"

namespace tracer {

// The gradient has rows of `size` entries. They are either stacked parameters, each with its own
// step and epsilon, or they belong to these `rows` of a table of `height`.
struct Adam {
  int64_t size;
  float keep, beta1, beta2;
  const float *steps, *epsilons, *gradient;
  float *value, *first, *second;
  const int32_t* rows;  // or null
  int64_t height;

  // The range is of the gradient's entries.
  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    for (int64_t begin = range.begin, end; begin < range.end; begin = end) {
      const int64_t which = begin / size, row = rows ? rows[which] : which;
      end = std::min((which + 1) * size, range.end);
      if (rows && end + 4 * size <= range.end) Prefetch(rows[which + 4]);
      if (row < 0 || row >= height) continue;
      const float step = steps[rows ? 0 : which], epsilon = epsilons[rows ? 0 : which];
      const int64_t shift = (row - which) * size;
#pragma GCC ivdep
      for (int64_t i = begin + shift; i < end + shift; ++i) {
        const float g = gradient[i - shift];
        const float m = beta1 * first[i] + (1 - beta1) * g;
        const float v = beta2 * second[i] + (1 - beta2) * g * g;
        value[i] = value[i] * keep - step * (m / (std::sqrt(v) + epsilon));
        first[i] = m;
        second[i] = v;
      }
    }
  }

  TRACER_INLINE void Prefetch(int64_t row) const {
    if (row < 0 || row >= height) return;
    for (int64_t i = row * size; i < row * size + std::min<int64_t>(size, 128); i += 16) {
      for (float* const array : {value, first, second}) __builtin_prefetch(array + i, 1);
    }
  }
};

}  // namespace tracer
