// The gradient of a padded or masked position is a row of zeros, and most rows of a batch may be
// such. A linear layer can leave them out, unless they would multiply an infinity or a NaN.
#pragma once

#include "launch.h"

namespace tracer {
namespace {

// `dy` has rows of `columns`, `x` of `depth` and `dx` of `width`.
struct ZeroRows {
  static constexpr int64_t kSamples = 64, kGlance = 16;

  int64_t columns, depth, width;
  const float *dy, *x;
  float* dx;
  int64_t* rows = nullptr;

  // Takes such rows out of `listed`, and clears them in `dx`. `weight` is [width, columns].
  void Drop(ffi::ThreadPool& pool, const float* weight, std::vector<int64_t>& listed) const {
    if (!AreCommon(listed) || !std::isfinite(Largest(weight, width * columns))) return;
    ZeroRows kernel = *this;
    kernel.rows = listed.data();
    Spread(pool, kernel, listed.size(), 8 * listed.size() * (columns + depth + width), 16, 4);
    listed.erase(std::remove(listed.begin(), listed.end(), -1), listed.end());
  }

  // Marks them with -1 in a range of `rows`.
  template <int>
  TRACER_INLINE void Run(Range range) const {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const int64_t row = rows[i];
      if (!StartsWithZeros(row) || Largest(dy + row * columns, columns) != 0) continue;
      if (!std::isfinite(Largest(x + row * depth, depth))) continue;
      std::fill_n(dx + row * width, width, 0.0f);
      rows[i] = -1;
    }
  }

  TRACER_INLINE bool StartsWithZeros(int64_t row) const {
    return Largest(dy + row * columns, std::min(columns, kGlance)) == 0;
  }

  // Judges by a sample whether a search would pay. A prime step does not fall in with the padding.
  bool AreCommon(const std::vector<int64_t>& listed) const {
    int64_t found = 0;
    for (size_t i = 0; listed.size() >= kSamples && i < kSamples; ++i) {
      found += StartsWithZeros(listed[i * 7919 % listed.size()]);
    }
    return found >= kSamples / 16;
  }
};

}  // namespace
}  // namespace tracer
