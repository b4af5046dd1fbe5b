// Adam's update of a parameter and its two moments, in one pass and in place.
#pragma once

#include "vectors.h"

namespace tracer {

// Several parameters of `size` entries may be stacked. Each has its own step and epsilon.
struct Adam {
  int64_t size;
  float keep, beta1, beta2;
  const float *steps, *epsilons, *gradient;
  float *value, *first, *second;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    for (int64_t begin = range.begin, end; begin < range.end; begin = end) {
      const int64_t which = begin / size;
      const float step = steps[which], epsilon = epsilons[which];
      end = std::min((which + 1) * size, range.end);
#pragma GCC ivdep
      for (int64_t i = begin; i < end; ++i) {
        const float g = gradient[i];
        const float m = beta1 * first[i] + (1 - beta1) * g;
        const float v = beta2 * second[i] + (1 - beta2) * g * g;
        value[i] = value[i] * keep - step * (m / (std::sqrt(v) + epsilon));
        first[i] = m;
        second[i] = v;
      }
    }
  }
};

}  // namespace tracer
