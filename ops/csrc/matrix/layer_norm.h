// Layer normalisation of each row, and its gradient, while the row is in the cache.
#pragma once

#include "vectors.h"

namespace tracer {

// Calls `visit(at, first column)` on each run of columns. `at(row)` is that run, as a vector.
template <int kLanes, class Visit>
TRACER_INLINE void ForEachRun(int64_t width, const Visit& visit) {
  ForEachTile<kLanes, 1>(width, [&](auto tile, int64_t column) TRACER_INLINE_LAMBDA {
    visit([column](const float* row) TRACER_INLINE_LAMBDA {
      return Load<typename decltype(tile)::Floats>(row + column);
    }, column);
  });
}

// The mean of `term(at)` over a row's columns.
template <int kLanes, class Term>
TRACER_INLINE float MeanOf(int64_t width, const Term& term) {
  typename Tile<kLanes, 1>::Floats sums{};
  float rest = 0, lanes[kLanes];
  ForEachRun<kLanes>(width, [&](auto at, int64_t) TRACER_INLINE_LAMBDA {
    const auto terms = term(at);
    if constexpr (sizeof terms == sizeof sums) {
      sums += terms;
    } else {
      for (size_t n = 0; n < sizeof terms / sizeof rest; ++n) rest += terms[n];
    }
  });
  Store(lanes, sums);
  TRACER_UNROLL for (int half = kLanes / 2; half > 0; half /= 2) {
    TRACER_UNROLL for (int n = 0; n < half; ++n) lanes[n] += lanes[n + half];
  }
  return (lanes[0] + rest) / width;
}

struct Standardized {
  float mean, scale;
};

template <int kLanes>
TRACER_INLINE Standardized Standardize(const float* x, int64_t width, float epsilon) {
  const float mean = MeanOf<kLanes>(width, [&](auto at) TRACER_INLINE_LAMBDA { return at(x); });
  const float variance = MeanOf<kLanes>(width, [&](auto at) TRACER_INLINE_LAMBDA {
    return (at(x) - mean) * (at(x) - mean);
  });
  return {mean, 1 / std::sqrt(variance + epsilon)};
}

struct LayerNorm {
  int64_t width;
  float epsilon;
  const float *rows, *weight, *bias;
  float* result;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const float* const x = rows + i * width;
      const Standardized s = Standardize<kLanes>(x, width, epsilon);
      ForEachRun<kLanes>(width, [&](auto at, int64_t j) TRACER_INLINE_LAMBDA {
        Store(result + i * width + j, (at(x) - s.mean) * s.scale * at(weight) + at(bias));
      });
    }
  }
};

// Adds the range's share of the parameters' gradients to `d_weight` and `d_bias`.
struct LayerNormGradient {
  int64_t width;
  float epsilon;
  const float *rows, *weight, *cotangent;
  float *d_rows, *d_weight, *d_bias;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const float *const x = rows + i * width, *const dy = cotangent + i * width;
      const Standardized s = Standardize<kLanes>(x, width, epsilon);
      const auto z = [&](auto at) TRACER_INLINE_LAMBDA { return (at(x) - s.mean) * s.scale; };
      const auto dz = [&](auto at) TRACER_INLINE_LAMBDA { return at(dy) * at(weight); };
      const float shift = MeanOf<kLanes>(width, dz);
      const float stretch =
          MeanOf<kLanes>(width, [&](auto at) TRACER_INLINE_LAMBDA { return dz(at) * z(at); });
      ForEachRun<kLanes>(width, [&](auto at, int64_t j) TRACER_INLINE_LAMBDA {
        Store(d_rows + i * width + j, (dz(at) - shift - z(at) * stretch) * s.scale);
        Store(d_weight + j, at(d_weight) + at(dy) * z(at));
        Store(d_bias + j, at(d_bias) + at(dy));
      });
    }
  }
};

}  // namespace tracer
