// The XLA entry points of attention, linear layers and layer norm on packed rows. Shapes and
// offsets are checked here, so no operand makes a kernel leave its buffers.

#include "attention/packed.h"
#include "matrix/layer_norm.h"
#include "matrix/product.h"

namespace tracer {
namespace {

using Heads = ffi::BufferR3<ffi::F32>;
using Matrix = ffi::BufferR2<ffi::F32>;
using Vector = ffi::BufferR1<ffi::F32>;
using Offsets = ffi::BufferR1<ffi::S32>;
using Count = ffi::BufferR0<ffi::S32>;
using Probability = ffi::BufferR0<ffi::F32>;
using Seed = ffi::BufferR1<ffi::U32>;

// The result's memory, with zeros in its rows from `live` on.
template <class Buffer>
float* WithSpareRowsCleared(ffi::Result<Buffer>& result, int64_t live) {
  PreferHugePages(result->untyped_data(), result->size_bytes());
  float* const data = result->typed_data();
  const int64_t size = result->element_count();
  const int64_t rows = std::max<int64_t>(result->dimensions()[0], 1);
  std::fill(data + live * (size / rows), data + size, 0.0f);
  return data;
}

bool Has(const Heads& x, int64_t rows, int64_t heads, int64_t size) {
  const auto shape = x.dimensions();
  return shape[0] == rows && shape[1] == heads && shape[2] == size;
}

// Offsets that a failed check let through may be anything. The call's results are then discarded.
std::vector<int32_t> Ordered(const Offsets& offsets, int64_t rows) {
  std::vector<int32_t> ordered(offsets.element_count());
  for (size_t i = 1; i < ordered.size(); ++i) {
    ordered[i] = std::clamp<int64_t>(offsets.typed_data()[i], ordered[i - 1], rows);
  }
  return ordered;
}

struct Operands {
  Operands(float scale, bool causal, const Heads& q, const Heads& k, const Heads& v,
           const Offsets& queries, const Offsets& keys, const Probability& p, const Seed& seed)
      : q_rows(q.dimensions()[0]),
        k_rows(k.dimensions()[0]),
        q_offsets(Ordered(queries, q_rows)),
        k_offsets(Ordered(keys, k_rows)),
        all{int64_t(q_offsets.size()) - 1, q.dimensions()[1], q.dimensions()[2], v.dimensions()[2],
            q.typed_data(), k.typed_data(), v.typed_data(), q_offsets.data(), k_offsets.data(),
            scale, causal, *p.typed_data(), seed.typed_data()},
        fit(all.sequences > 0 && k_offsets.size() == q_offsets.size() &&
            seed.element_count() == 2 && OfKeys(k, all.size) && OfKeys(v, all.value_size)) {}

  bool OfQueries(const Heads& x, int64_t size) const { return Has(x, q_rows, all.heads, size); }
  bool OfKeys(const Heads& x, int64_t size) const { return Has(x, k_rows, all.heads, size); }

  int64_t q_rows, k_rows;
  std::vector<int32_t> q_offsets, k_offsets;
  Attention all;
  bool fit;
};

ffi::Error Forward(ffi::ThreadPool pool, float scale, int32_t causal, Heads q, Heads k, Heads v,
                   Offsets queries, Offsets keys, Probability p, Seed seed, ffi::Result<Heads> y,
                   ffi::Result<Heads> log_total) {
  const Operands x(scale, causal, q, k, v, queries, keys, p, seed);
  if (!x.fit || !x.OfQueries(*y, x.all.value_size) || !x.OfQueries(*log_total, 1)) {
    return Mismatch();
  }
  float* const result = WithSpareRowsCleared(y, x.q_offsets.back());
  float* const totals = WithSpareRowsCleared(log_total, x.q_offsets.back());
  ForEachHead(pool, x.all, [&](const Block& sequence, const Workspace& work) {
    Attend(sequence, work, result, totals);
  });
  return ffi::Error::Success();
}

ffi::Error Backward(ffi::ThreadPool pool, float scale, int32_t causal, Heads q, Heads k, Heads v,
                    Offsets queries, Offsets keys, Probability p, Seed seed, Heads y,
                    Heads log_total, Heads dy, ffi::Result<Heads> dq, ffi::Result<Heads> dk,
                    ffi::Result<Heads> dv) {
  const Operands x(scale, causal, q, k, v, queries, keys, p, seed);
  const int64_t size = x.all.size, width = x.all.value_size;
  if (!x.fit || !x.OfQueries(y, width) || !x.OfQueries(log_total, 1) || !x.OfQueries(dy, width) ||
      !x.OfQueries(*dq, size) || !x.OfKeys(*dk, size) || !x.OfKeys(*dv, width)) {
    return Mismatch();
  }
  const Gradients gradients{y.typed_data(),
                            log_total.typed_data(),
                            dy.typed_data(),
                            WithSpareRowsCleared(dq, x.q_offsets.back()),
                            WithSpareRowsCleared(dk, x.k_offsets.back()),
                            WithSpareRowsCleared(dv, x.k_offsets.back())};
  ForEachHead(pool, x.all, [&](const Block& sequence, const Workspace& work) {
    AttendBackward(sequence, work, gradients);
  });
  return ffi::Error::Success();
}

int64_t Live(const Count& count, const Matrix& x) {
  return std::clamp<int64_t>(*count.typed_data(), 0, x.dimensions()[0]);
}

Strided View(const Matrix& x) { return {x.typed_data(), x.dimensions()[1]}; }

ffi::Error LiveProduct(ffi::ThreadPool pool, int32_t transposed, Matrix x, Count count,
                       Matrix matrix, Vector bias, ffi::Result<Matrix> y) {
  const int64_t rows = Live(count, x), depth = x.dimensions()[1], columns = y->dimensions()[1];
  const auto w = matrix.dimensions();
  if (y->dimensions()[0] != x.dimensions()[0] || w[transposed ? 1 : 0] != depth ||
      w[transposed ? 0 : 1] != columns || bias.dimensions()[0] != columns) {
    return Mismatch();
  }
  const Strided right = transposed ? View(matrix).Transposed() : View(matrix);
  const Rows result{WithSpareRowsCleared(y, rows), columns};
  MultiplyByPanels(pool, rows, columns, depth, View(x), right, bias.typed_data(), result, nullptr);
  return ffi::Error::Success();
}

ffi::Error LiveOuter(ffi::ThreadPool pool, Matrix x, Count count, Matrix y,
                     ffi::Result<Matrix> product, ffi::Result<Vector> sums) {
  const int64_t rows = x.dimensions()[1], columns = y.dimensions()[1];
  if (y.dimensions()[0] != x.dimensions()[0] || product->dimensions()[0] != rows ||
      product->dimensions()[1] != columns || sums->dimensions()[0] != columns) {
    return Mismatch();
  }
  MultiplyByPanels(pool, rows, columns, Live(count, x), View(x).Transposed(), View(y), nullptr,
                   {product->typed_data(), columns}, sums->typed_data());
  return ffi::Error::Success();
}

bool AreAlike(const Matrix& x, const Matrix& y, const Vector& weight, const Vector& bias) {
  const int64_t width = x.dimensions()[1];
  return y.dimensions()[0] == x.dimensions()[0] && y.dimensions()[1] == width &&
         weight.dimensions()[0] == width && bias.dimensions()[0] == width;
}

ffi::Error LiveLayerNorm(ffi::ThreadPool pool, float epsilon, Matrix x, Count count, Vector weight,
                         Vector bias, ffi::Result<Matrix> y) {
  if (!AreAlike(x, *y, weight, bias)) return Mismatch();
  const int64_t rows = Live(count, x), width = x.dimensions()[1];
  const LayerNorm kernel{width, epsilon, x.typed_data(), weight.typed_data(), bias.typed_data(),
                         WithSpareRowsCleared(y, rows)};
  Spread(pool, kernel, rows, 16 * rows * width);
  return ffi::Error::Success();
}

// Each thread adds up the parameters' gradients for its own rows.
ffi::Error LiveLayerNormGrad(ffi::ThreadPool pool, float epsilon, Matrix x, Count count,
                             Vector weight, Matrix dy, ffi::Result<Matrix> dx,
                             ffi::Result<Vector> d_weight, ffi::Result<Vector> d_bias) {
  if (!AreAlike(x, dy, weight, weight) || !AreAlike(x, *dx, *d_weight, *d_bias)) return Mismatch();
  const int64_t rows = Live(count, x), width = x.dimensions()[1];
  const int64_t parts = PartsFor(pool, 32 * rows * width, rows), size = 2 * width + 16;
  float* const d_rows = WithSpareRowsCleared(dx, rows);
  std::vector<float> sums(parts * size);
  ForEachPart(pool, parts, [&](int64_t part) {
    float* const own = sums.data() + part * size;
    const LayerNormGradient kernel{width, epsilon, x.typed_data(), weight.typed_data(),
                                   dy.typed_data(), d_rows, own, own + width};
    RunWidest(kernel, Share(rows, part, parts));
  });
  for (int64_t i = size; i < parts * size; ++i) sums[i % size] += sums[i];
  std::copy_n(sums.data(), width, d_weight->typed_data());
  std::copy_n(sums.data() + width, width, d_bias->typed_data());
  return ffi::Error::Success();
}

auto Bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }

auto BindLayerNorm() {
  return Bind().Attr<float>("epsilon").Arg<Matrix>().Arg<Count>().Arg<Vector>();
}

auto BindAttention() {
  return Bind()
      .Attr<float>("scale")
      .Attr<int32_t>("causal")
      .Arg<Heads>()
      .Arg<Heads>()
      .Arg<Heads>()
      .Arg<Offsets>()
      .Arg<Offsets>()
      .Arg<Probability>()
      .Arg<Seed>();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_attention, Forward, BindAttention().Ret<Heads>().Ret<Heads>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    tracer_attention_grad, Backward,
    BindAttention().Arg<Heads>().Arg<Heads>().Arg<Heads>().Ret<Heads>().Ret<Heads>().Ret<Heads>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_live_product, LiveProduct,
                              Bind()
                                  .Attr<int32_t>("transposed")
                                  .Arg<Matrix>()
                                  .Arg<Count>()
                                  .Arg<Matrix>()
                                  .Arg<Vector>()
                                  .Ret<Matrix>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    tracer_live_outer, LiveOuter,
    Bind().Arg<Matrix>().Arg<Count>().Arg<Matrix>().Ret<Matrix>().Ret<Vector>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_live_layer_norm, LiveLayerNorm,
                              BindLayerNorm().Arg<Vector>().Ret<Matrix>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    tracer_live_layer_norm_grad, LiveLayerNormGrad,
    BindLayerNorm().Arg<Matrix>().Ret<Matrix>().Ret<Vector>().Ret<Vector>());

#pragma GCC visibility pop

}  // namespace tracer
