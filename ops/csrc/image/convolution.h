// A convolution and its two gradients, as matrix products over a few pixels' patches at a time.
// The patches stay in the cache, and nothing is transposed in memory. The product follows Goto and
// van de Geijn, "Anatomy of high-performance matrix multiplication" (2008).
#pragma once

#include "vectors.h"

namespace tracer {

// Images are [batch, height, width, channels]. Filters are [outputs, channels, rows, columns].
struct Geometry {
  int64_t batch, height, width, channels, out_height, out_width, outputs, rows, columns;
  int64_t stride[2], padding[2], dilation[2];

  int64_t taps() const { return rows * columns; }
  int64_t patch() const { return taps() * channels; }
  int64_t pixels() const { return batch * out_height * out_width; }

  // Calls `visit(place in the patch, place in the images or -1 for padding, floats)` on the runs
  // that make up an output pixel's patch.
  template <class Visit>
  TRACER_INLINE void ForEachRun(int64_t pixel, const Visit& visit) const {
    const int64_t image = pixel / (out_height * out_width);
    const int64_t top = pixel / out_width % out_height * stride[0] - padding[0];
    const int64_t left = pixel % out_width * stride[1] - padding[1];
    const int64_t run = dilation[1] == 1 && left >= 0 && left + columns <= width ? columns : 1;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; j += run) {
        const int64_t y = top + i * dilation[0], x = left + j * dilation[1];
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        const int64_t place = inside ? ((image * height + y) * width + x) * channels : -1;
        visit((i * columns + j) * channels, place, run * channels);
      }
    }
  }
};

constexpr int64_t kTileRows = 6, kBlockPixels = 96, kDepth = 256;

// The right operand of a product is stored as panels, each [depth, kPanel], with zeros at the edge.
template <int kLanes>
constexpr int64_t kPanel = kLanes == 16 ? 64 : 2 * kLanes;

// c[kTileRows, kPanel] = a @ b, or += with `add`. `a[i, k]` is at i * a_row + k * a_step.
template <int kLanes>
TRACER_INLINE void MultiplyWholeTile(int64_t depth, const float* a, int64_t a_row, int64_t a_step,
                                     const float* b, float* c, int64_t c_row, bool add) {
  // With Load and Store, which copy bytes, GCC keeps the sums in memory.
  typedef float Floats __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
  constexpr int kCount = kPanel<kLanes> / kLanes;
  typename Tile<kLanes, 1>::Floats sums[kTileRows][kCount];
  TRACER_UNROLL for (int i = 0; i < kTileRows; ++i) {
    __builtin_prefetch(c + i * c_row, 1);
    TRACER_UNROLL for (int j = 0; j < kCount; ++j) sums[i][j] = Floats{};
  }
  _Pragma("GCC unroll 2") for (int64_t k = 0; k < depth; ++k, a += a_step, b += kPanel<kLanes>) {
    TRACER_UNROLL for (int i = 0; i < kTileRows; ++i) {
      TRACER_UNROLL for (int j = 0; j < kCount; ++j) {
        sums[i][j] += a[i * a_row] * reinterpret_cast<const Floats*>(b)[j];
      }
    }
  }
  TRACER_UNROLL for (int i = 0; i < kTileRows; ++i) {
    Floats* const to = reinterpret_cast<Floats*>(c + i * c_row);
    TRACER_UNROLL for (int j = 0; j < kCount; ++j) to[j] = add ? to[j] + sums[i][j] : sums[i][j];
  }
}

// The same for the corner [rows, columns] of a tile. All kTileRows rows of `a` are read.
template <int kLanes>
TRACER_INLINE void MultiplyTile(int64_t rows, int64_t columns, int64_t depth, const float* a,
                                int64_t a_row, int64_t a_step, const float* b, float* c,
                                int64_t c_row, bool add) {
  constexpr int64_t kWidth = kPanel<kLanes>;
  float edge[kTileRows * kWidth];
  const bool whole = rows >= kTileRows && columns >= kWidth;
  MultiplyWholeTile<kLanes>(depth, a, a_row, a_step, b, whole ? c : edge, whole ? c_row : kWidth,
                            whole && add);
  for (int64_t i = 0; !whole && i < std::min(rows, kTileRows); ++i, c += c_row) {
    for (int64_t j = 0; j < std::min(columns, kWidth); ++j) {
      c[j] = edge[i * kWidth + j] + (add ? c[j] : 0.0f);
    }
  }
}

// c = a @ b, for row-major `a` and `c`.
template <int kLanes>
TRACER_INLINE void Multiply(int64_t rows, int64_t columns, int64_t depth, const float* a,
                            int64_t a_row, const float* panels, float* c, int64_t c_row) {
  const int64_t stretch = (depth - 1) / ((depth - 1) / kDepth + 1) + 1;
  for (int64_t k = 0; k < depth; k += stretch) {
    for (int64_t j = 0; j < columns; j += kPanel<kLanes>) {
      for (int64_t i = 0; i < rows; i += kTileRows) {
        MultiplyTile<kLanes>(rows - i, columns - j, std::min(stretch, depth - k), a + i * a_row + k,
                             a_row, 1, panels + j * depth + k * kPanel<kLanes>, c + i * c_row + j,
                             c_row, k > 0);
      }
    }
  }
}

// Stores the filters as panels of [patch, outputs], or of [outputs, patch] if `backward`.
// The range is of panels.
struct PackFilters {
  Geometry g;
  bool backward;
  const float* filters;
  float* panels;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    constexpr int64_t kWidth = kPanel<kLanes>;
    const int64_t patch = g.patch(), taps = g.taps();
    const int64_t depth = backward ? g.outputs : patch, columns = backward ? patch : g.outputs;
    const auto in_filter = [&](int64_t k) { return k % g.channels * taps + k / g.channels; };
    for (int64_t panel = range.begin; panel < range.end; ++panel) {
      const int64_t first = panel * kWidth, count = std::min(kWidth, columns - first);
      int64_t offsets[kWidth];
      for (int64_t n = 0; n < count; ++n) {
        offsets[n] = backward ? in_filter(first + n) : (first + n) * patch;
      }
      float* const to = panels + first * depth;
      if (count < kWidth) std::fill_n(to, depth * kWidth, 0.0f);
      const int64_t inner = backward ? 1 : taps, outer = depth / inner;
      for (int64_t i = 0; i < outer; ++i) {
        for (int64_t tap = 0; tap < inner; ++tap) {
          const float* const from = filters + (backward ? i * patch : i * taps + tap);
          float* const row = to + (tap * outer + i) * kWidth;
          for (int64_t n = 0; n < count; ++n) row[n] = from[offsets[n]];
        }
      }
    }
  }
};

// The range is of output pixels.
struct Convolve {
  Geometry g;
  const float *images, *panels;
  float* result;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    const int64_t row = Spaced(g.patch());
    const Scratch patches(kBlockPixels * row);
    for (int64_t first = range.begin; first < range.end; first += kBlockPixels) {
      const int64_t count = std::min(kBlockPixels, range.end - first);
      for (int64_t i = 0; i < count; ++i) {
        g.ForEachRun(first + i, [&](int64_t to, int64_t from, int64_t floats) TRACER_INLINE_LAMBDA {
          if (from < 0) std::fill_n(patches + i * row + to, floats, 0.0f);
          else std::copy_n(images + from, floats, patches + i * row + to);
        });
      }
      std::fill(patches + count * row, patches + RoundUp(count, kTileRows) * row, 0.0f);
      Multiply<kLanes>(count, g.outputs, g.patch(), patches, row, panels,
                       result + first * g.outputs, g.outputs);
    }
  }
};

// The range is of images, since neighbouring patches add to the same places.
struct ImageGradient {
  Geometry g;
  const float *cotangent, *panels;
  float* result;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    const int64_t row = Spaced(g.patch()), seed_row = Spaced(g.outputs);
    const int64_t pixels = g.out_height * g.out_width, image = g.height * g.width * g.channels;
    const Scratch patches(kBlockPixels * row), seeds(kBlockPixels * seed_row);
    int64_t zeroed = range.begin * image;
    for (int64_t first = range.begin * pixels; first < range.end * pixels; first += kBlockPixels) {
      const int64_t count = std::min(kBlockPixels, range.end * pixels - first);
      for (int64_t i = 0; i < count; ++i) {
        std::copy_n(cotangent + (first + i) * g.outputs, g.outputs, seeds + i * seed_row);
      }
      std::fill(seeds + count * seed_row, seeds + RoundUp(count, kTileRows) * seed_row, 0.0f);
      Multiply<kLanes>(count, g.patch(), g.outputs, seeds, seed_row, panels, patches, row);
      for (int64_t i = 0; i < count; ++i) {
        g.ForEachRun(first + i, [&](int64_t from, int64_t to, int64_t floats) TRACER_INLINE_LAMBDA {
          if (to < 0) return;
          // Zeroing just ahead of the sums saves a pass over memory.
          if (zeroed < to + floats) std::fill(result + zeroed, result + to + floats, 0.0f);
          zeroed = std::max(zeroed, to + floats);
          const float* __restrict const terms = patches + i * row + from;
          for (int64_t n = 0; n < floats; ++n) result[to + n] += terms[n];
        });
      }
    }
    std::fill(result + zeroed, result + range.end * image, 0.0f);
  }
};

// Sums `pixels` into a range of the rows of `result`, which is [outputs, rows, columns, channels].
struct FilterGradient {
  Geometry g;
  const float *images, *cotangent;
  Range pixels;
  float* result;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    constexpr int64_t kWidth = kPanel<kLanes>;
    const int64_t patch = g.patch(), padded = RoundUp(patch, kWidth), total = range.end - range.begin;
    const int64_t length = pixels.end - pixels.begin;
    const int64_t stretch = (length - 1) / ((length - 1) / kDepth + 1) + 1, span = stretch + 1;
    const Scratch line(padded), panels(padded * span), seeds(RoundUp(total, kTileRows) * span);
    std::fill_n(&line[0], padded, 0.0f);
    std::fill_n(seeds + (total - 1) / kTileRows * kTileRows * span, kTileRows * span, 0.0f);
    for (int64_t first = pixels.begin; first < pixels.end; first += stretch) {
      const int64_t depth = std::min(stretch, pixels.end - first);
      for (int64_t k = 0; k < depth; ++k) {
        g.ForEachRun(first + k, [&](int64_t to, int64_t from, int64_t floats) TRACER_INLINE_LAMBDA {
          if (from < 0) std::fill_n(line + to, floats, 0.0f);
          else std::copy_n(images + from, floats, line + to);
        });
        for (int64_t j = 0; j < patch; j += kWidth) {
          std::memcpy(panels + j * span + k * kWidth, line + j, 4 * kWidth);
        }
        const float* const seed = cotangent + (first + k) * g.outputs + range.begin;
        int64_t i = 0;
        for (; i + kTileRows <= total; i += kTileRows) {
          std::memcpy(seeds + i * span + k * kTileRows, seed + i, 4 * kTileRows);
        }
        std::copy(seed + i, seed + total, seeds + i * span + k * kTileRows);
      }
      for (int64_t top = 0; top < total; top += 2 * kBlockPixels) {
        for (int64_t j = 0; j < patch; j += kWidth) {
          for (int64_t i = top; i < std::min(top + 2 * kBlockPixels, total); i += kTileRows) {
            MultiplyTile<kLanes>(total - i, patch - j, depth, seeds + i * span, 1, kTileRows,
                                 panels + j * span, result + (range.begin + i) * patch + j, patch,
                                 first > pixels.begin);
          }
        }
      }
    }
  }
};

}  // namespace tracer
