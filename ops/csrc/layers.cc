// The XLA entry points of the kernels for layers: convolution, max pooling, the sums that batch norm
// needs, thin products and Adam. Shapes are checked here, so no operand makes a kernel leave its
// buffers.

#include <optional>

#include "image/convolution.h"
#include "launch.h"
#include "matrix/thin_product.h"
#include "optimizer/adam.h"

namespace tracer {
namespace {

using Images = ffi::BufferR4<ffi::F32>;
using Matrix = ffi::BufferR2<ffi::F32>;
using Vector = ffi::BufferR1<ffi::F32>;
using Floats = ffi::Buffer<ffi::F32>;
using Steps = ffi::Span<const int32_t>;  // stride, padding and dilation, each down and across

float* Fresh(ffi::Result<Images>& result) {
  PreferHugePages(result->untyped_data(), result->size_bytes());
  return result->typed_data();
}

std::optional<Geometry> Fit(const Images& input, const Images& output, int64_t rows,
                            int64_t columns, Steps s) {
  const auto x = input.dimensions(), y = output.dimensions();
  if (s.size() != 6 || x[0] != y[0] || !input.element_count() || !output.element_count()) return {};
  if (rows < 1 || columns < 1) return {};
  return Geometry{x[0], x[1], x[2], x[3], y[1], y[2], y[3], rows, columns,
                  {s[0], s[1]}, {s[2], s[3]}, {s[4], s[5]}};
}

std::optional<Geometry> Fit(const Images& input, const Images& output, const Images& filters,
                            Steps steps) {
  const auto w = filters.dimensions();
  if (w[0] != output.dimensions()[3] || w[1] != input.dimensions()[3]) return {};
  return Fit(input, output, w[2], w[3], steps);
}

int64_t Work(const Geometry& g) { return g.pixels() * g.patch() * g.outputs; }

struct Panels : Scratch {
  Panels(ffi::ThreadPool& pool, const Geometry& g, const Images& filters, bool backward)
      : Scratch((g.patch() + kPanel<16>) * (g.outputs + kPanel<16>)) {
    const int64_t width = Lanes() == 16 ? kPanel<16> : 2 * Lanes();
    const int64_t count = RoundUp(backward ? g.patch() : g.outputs, width) / width;
    Spread(pool, PackFilters{g, backward, filters.typed_data(), *this}, count,
           32 * g.patch() * g.outputs);
  }
};

ffi::Error Convolution(ffi::ThreadPool pool, Steps steps, Images images, Images filters,
                       ffi::Result<Images> result) {
  const auto g = Fit(images, *result, filters, steps);
  if (!g) return Mismatch();
  const Panels panels(pool, *g, filters, false);
  const Convolve kernel{*g, images.typed_data(), panels, Fresh(result)};
  Spread(pool, kernel, g->pixels(), Work(*g), kTileRows, g->pixels() > 16 * kBlockPixels ? 4 : 1);
  return ffi::Error::Success();
}

ffi::Error ConvolutionImages(ffi::ThreadPool pool, Steps steps, Images filters, Images cotangent,
                             ffi::Result<Images> result) {
  const auto g = Fit(*result, cotangent, filters, steps);
  if (!g) return Mismatch();
  const Panels panels(pool, *g, filters, true);
  const ImageGradient kernel{*g, cotangent.typed_data(), panels, Fresh(result)};
  Spread(pool, kernel, g->batch, Work(*g), 1, g->pixels() > 16 * kBlockPixels ? 4 : 1);
  return ffi::Error::Success();
}

// Threads share out the filters if there are many, and else the pixels, each with a sum of its own.
ffi::Error ConvolutionFilters(ffi::ThreadPool pool, Steps steps, Images images, Images cotangent,
                              ffi::Result<Images> result) {
  const auto w = result->dimensions();
  const auto g = Fit(images, cotangent, w[1], w[2], steps);
  if (!g || w[0] != g->outputs || w[3] != g->channels) return Mismatch();
  const FilterGradient whole{*g, images.typed_data(), cotangent.typed_data(), {0, g->pixels()},
                             Fresh(result)};
  if (g->pixels() < 4 * g->outputs) {
    Spread(pool, whole, g->outputs, Work(*g), kTileRows);
    return ffi::Error::Success();
  }
  const int64_t size = result->element_count(), parts = PartsFor(pool, Work(*g), g->pixels());
  const Scratch sums((parts - 1) * size);
  ForEachPart(pool, parts, [&](int64_t part) {
    FilterGradient kernel = whole;
    kernel.pixels = Share(g->pixels(), part, parts);
    if (part) kernel.result = sums + (part - 1) * size;
    RunWidest(kernel, {0, g->outputs});
  });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) whole.result[i] += sums[(part - 1) * size + i];
  }
  return ffi::Error::Success();
}

// Gives each window's cotangent to the first cell that equals its maximum. The range is of images.
struct Unpool {
  Geometry g;
  const float *images, *pooled, *cotangent;
  float* result;

  template <int>
  TRACER_INLINE void Run(Range range) const {
    const int64_t pixels = g.out_height * g.out_width, image = g.height * g.width * g.channels;
    const Scratch unclaimed(g.channels);
    for (int64_t pixel = range.begin * pixels; pixel < range.end * pixels; ++pixel) {
      if (pixel % pixels == 0) std::fill_n(result + pixel / pixels * image, image, 0.0f);
      std::copy_n(cotangent + pixel * g.channels, g.channels, &unclaimed[0]);
      g.ForEachRun(pixel, [&](int64_t, int64_t place, int64_t floats) TRACER_INLINE_LAMBDA {
        for (int64_t at = place; place >= 0 && at < place + floats; at += g.channels) {
          Claim(images + at, pooled + pixel * g.channels, unclaimed, result + at);
        }
      });
    }
  }

  TRACER_INLINE void Claim(const float* x, const float* best, float* __restrict left,
                           float* __restrict to) const {
    for (int64_t c = 0; c < g.channels; ++c) {
      const bool wins = (x[c] == best[c]) | (x[c] != x[c]);
      const float share = left[c];
      to[c] += wins ? share : 0.0f;
      left[c] = wins ? 0.0f : share;
    }
  }
};

ffi::Error MaxPoolImages(ffi::ThreadPool pool, Steps steps, int32_t rows, int32_t columns,
                         Images images, Images pooled, Images cotangent, ffi::Result<Images> result) {
  const auto g = Fit(images, pooled, rows, columns, steps);
  if (!g || g->outputs != g->channels || cotangent.size_bytes() != pooled.size_bytes() ||
      result->size_bytes() != images.size_bytes()) {
    return Mismatch();
  }
  const Unpool kernel{*g, images.typed_data(), pooled.typed_data(), cotangent.typed_data(),
                      Fresh(result)};
  Spread(pool, kernel, g->batch, 16 * g->pixels() * g->patch());
  return ffi::Error::Success();
}

// Adds up a - shifts[0] and (a - shifts[0]) * (b - shifts[1]) over a range of rows.
struct Moments {
  const float *a, *b, *shifts;
  int64_t width;
  double* totals;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    constexpr int64_t kRows = 16;  // summed in float, and from there on in double
    for (int64_t first = range.begin; first < range.end; first += kRows) {
      ForEachTile<kLanes, 1>(width, [&](auto tile, int64_t column) TRACER_INLINE_LAMBDA {
        using Floats = typename decltype(tile)::Floats;
        Floats sum{}, product{};
        for (int64_t row = first; row < std::min(first + kRows, range.end); ++row) {
          const int64_t at = row * width + column;
          __builtin_prefetch(a + at + kRows * width), __builtin_prefetch(b + at + kRows * width);
          const Floats term = Load<Floats>(a + at) - Load<Floats>(shifts + column);
          sum += term;
          product += term * (Load<Floats>(b + at) - Load<Floats>(shifts + width + column));
        }
        for (int n = 0; n < tile.kLanes; ++n) totals[column + n] += sum[n];
        for (int n = 0; n < tile.kLanes; ++n) totals[width + column + n] += product[n];
      });
    }
  }
};

ffi::Error ColumnSums(ffi::ThreadPool pool, Matrix a, Matrix b, Matrix shifts,
                      ffi::Result<Matrix> result) {
  const int64_t rows = a.dimensions()[0], width = a.dimensions()[1];
  if (b.size_bytes() != a.size_bytes() || int64_t(shifts.element_count()) != 2 * width ||
      result->size_bytes() != shifts.size_bytes()) {
    return Mismatch();
  }
  const int64_t parts = PartsFor(pool, 16 * rows * width, rows), size = 2 * width + 16;
  std::vector<double> totals(parts * size);
  ForEachPart(pool, parts, [&](int64_t part) {
    const Moments kernel{a.typed_data(), b.typed_data(), shifts.typed_data(), width,
                         totals.data() + part * size};
    RunWidest(kernel, Share(rows, part, parts));
  });
  for (int64_t i = size; i < parts * size; ++i) totals[i % size] += totals[i];
  std::copy_n(totals.data(), 2 * width, result->typed_data());
  return ffi::Error::Success();
}

ffi::Error Product(ffi::ThreadPool pool, Matrix x, Matrix matrix, ffi::Result<Matrix> result) {
  const int64_t rows = x.dimensions()[0], depth = x.dimensions()[1];
  const int64_t columns = result->dimensions()[1];
  const auto w = matrix.dimensions();
  if (result->dimensions()[0] != rows || w[0] != depth || w[1] != columns) return Mismatch();
  MultiplyThin(pool, rows, depth, columns, x.typed_data(), matrix.typed_data(),
               result->typed_data());
  return ffi::Error::Success();
}

// The first three operands are the results too.
ffi::Error AdamUpdate(ffi::ThreadPool pool, Floats, Floats, Floats, Floats gradient, Vector factors,
                      Vector steps, Vector epsilons, ffi::RemainingArgs maybe_rows,
                      ffi::Result<Floats> value, ffi::Result<Floats> first,
                      ffi::Result<Floats> second) {
  const int64_t total = gradient.element_count(), stored = value->element_count();
  int64_t count = steps.element_count();
  if (!count || epsilons.size_bytes() != steps.size_bytes() || factors.element_count() != 3 ||
      first->size_bytes() != value->size_bytes() || second->size_bytes() != value->size_bytes()) {
    return Mismatch();
  }
  const int32_t* rows = nullptr;
  if (!maybe_rows.empty()) {
    auto buffer = maybe_rows.get<ffi::BufferR1<ffi::S32>>(0);
    if (!buffer) return Mismatch();
    rows = buffer->typed_data(), count = buffer->element_count();
  }
  if (!total || !count || total % count || (!rows && stored != total)) return Mismatch();
  const float* const factor = factors.typed_data();
  const int64_t size = total / count;
  const Adam kernel{size, factor[0], factor[1], factor[2], steps.typed_data(),
                    epsilons.typed_data(), gradient.typed_data(), value->typed_data(),
                    first->typed_data(), second->typed_data(), rows, stored / size};
  Spread(pool, kernel, total, (rows ? 64 : 24) * total, 16, rows ? 4 : 1);
  return ffi::Error::Success();
}

auto BindWindows() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<Steps>("steps"); }
auto BindConvolution() { return BindWindows().Arg<Images>().Arg<Images>().Ret<Images>(); }

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_convolution, Convolution, BindConvolution());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_convolution_images, ConvolutionImages, BindConvolution());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_convolution_filters, ConvolutionFilters, BindConvolution());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_max_pool_images, MaxPoolImages,
                              BindWindows()
                                  .Attr<int32_t>("rows")
                                  .Attr<int32_t>("columns")
                                  .Arg<Images>()
                                  .Arg<Images>()
                                  .Arg<Images>()
                                  .Ret<Images>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_column_sums, ColumnSums,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Matrix>()
                                  .Arg<Matrix>()
                                  .Arg<Matrix>()
                                  .Ret<Matrix>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_thin_product, Product,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Matrix>()
                                  .Arg<Matrix>()
                                  .Ret<Matrix>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_adam, AdamUpdate,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<Vector>()
                                  .Arg<Vector>()
                                  .Arg<Vector>()
                                  .RemainingArgs()
                                  .Ret<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Floats>());

#pragma GCC visibility pop

}  // namespace tracer
