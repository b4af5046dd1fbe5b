// The XLA entry points of attention, linear layers and layer norm on the live rows of an array.
// Shapes, sizes and offsets are checked here, so no operand makes a kernel leave its buffers.

#include "attention/packed.h"
#include "matrix/layer_norm.h"
#include "matrix/live.h"
#include "matrix/product.h"
#include "matrix/thin_product.h"
#include "matrix/zero_rows.h"

namespace tracer {
namespace {

using Heads = ffi::Buffer<ffi::F32>;  // [rows, heads, size], or [sequences, steps, heads, size]
using Scores = ffi::BufferR4<ffi::F32>;
using Groups = ffi::BufferR3<ffi::F32>;  // [groups, rows, width]
using Matrix = ffi::BufferR2<ffi::F32>;
using Vector = ffi::BufferR1<ffi::F32>;
using Integers = ffi::BufferR1<ffi::S32>;
using Probability = ffi::BufferR0<ffi::F32>;
using Seed = ffi::BufferR1<ffi::U32>;

// `sizes` are the true sizes of the first two axes of `x`.
template <class Buffer>
Live LiveRows(const Integers& sizes, const Buffer& x) {
  const auto size = [&](size_t axis) -> int64_t {
    if (axis >= sizes.element_count()) return 0;
    return std::clamp<int64_t>(sizes.typed_data()[axis], 0, x.dimensions()[axis]);
  };
  return {size(0), size(1), x.dimensions()[1]};
}

// The result's memory, with zeros after its last live row.
template <class Buffer>
float* WithSpareRowsCleared(ffi::Result<Buffer>& result, Live live, int64_t width) {
  PreferHugePages(result->untyped_data(), result->size_bytes());
  if (width) live.ClearSpare(result->typed_data(), result->element_count() / width, width);
  return result->typed_data();
}

// The queries or the keys. `layout` has the offsets of packed rows, or a padded batch's true sizes.
struct Side {
  Side(const Heads& x, const Integers& layout)
      : shape(x.dimensions().begin(), x.dimensions().end()) {
    if (shape.size() == 4) {
      live = LiveRows(layout, x);
      spare = live.stride - live.rows;
      for (int64_t i = 1; i <= live.groups; ++i) offsets.push_back(i * live.rows);
      return;
    }
    // Offsets that a failed check let through may be anything. The results are then discarded.
    for (size_t i = 1; i < layout.element_count(); ++i) {
      offsets.push_back(std::clamp<int64_t>(layout.typed_data()[i], offsets.back(), shape[0]));
    }
    live = {1, offsets.back(), shape[0]};
  }

  int64_t heads() const { return shape[shape.size() - 2]; }

  bool Has(const Heads& x, int64_t size) const {
    const auto other = x.dimensions();
    return other.size() == shape.size() && other.back() == size &&
           std::equal(shape.begin(), shape.end() - 1, other.begin());
  }

  float* Prepare(ffi::Result<Heads>& result) const {
    return WithSpareRowsCleared(result, live, heads() * result->dimensions().back());
  }

  std::vector<int64_t> shape;
  std::vector<int32_t> offsets{0};
  Live live;
  int64_t spare = 0;
};

// An axis of one entry broadcasts, and an empty array stands for no bias.
Bias Broadcast(const Scores& x) {
  Bias bias{x.element_count() ? x.typed_data() : nullptr, {}};
  for (int64_t axis = 3, step = 1; axis >= 0; step *= x.dimensions()[axis--]) {
    bias.steps[axis] = x.dimensions()[axis] == 1 ? 0 : step;
  }
  return bias;
}

bool AreHeads(const Heads& q, const Heads& k, const Heads& v) {
  const size_t rank = q.dimensions().size();
  return (rank == 3 || rank == 4) && k.dimensions().size() == rank && v.dimensions().size() == rank;
}

struct Operands {
  Operands(float scale, bool causal, const Heads& q, const Heads& k, const Heads& v,
           const Integers& q_layout, const Integers& k_layout, const Scores& bias,
           const Probability& p, const Seed& seed)
      : queries(q, q_layout),
        keys(k, k_layout),
        all{int64_t(queries.offsets.size()) - 1, queries.heads(), q.dimensions().back(),
            v.dimensions().back(), q.typed_data(), k.typed_data(), v.typed_data(),
            queries.offsets.data(), keys.offsets.data(), queries.spare, keys.spare,
            Broadcast(bias), scale, causal, *p.typed_data(), seed.typed_data()},
        fit(keys.offsets.size() == queries.offsets.size() && seed.element_count() == 2 &&
            keys.heads() == all.heads && keys.Has(k, all.size) && keys.Has(v, all.value_size)) {
    const int64_t needed[] = {all.sequences, all.heads, queries.live.rows, keys.live.rows};
    for (int axis = 0; all.bias.data && axis < 4; ++axis) {
      fit &= bias.dimensions()[axis] == 1 || bias.dimensions()[axis] >= needed[axis];
    }
  }

  Side queries, keys;
  Attention all;
  bool fit;
};

ffi::Error Forward(ffi::ThreadPool pool, float scale, int32_t causal, Heads q, Heads k, Heads v,
                   Integers queries, Integers keys, Scores bias, Probability p, Seed seed,
                   ffi::Result<Heads> y, ffi::Result<Heads> statistics) {
  if (!AreHeads(q, k, v)) return Mismatch();
  const Operands x(scale, causal, q, k, v, queries, keys, bias, p, seed);
  if (!x.fit || !x.queries.Has(*y, x.all.value_size) || !x.queries.Has(*statistics, 2)) {
    return Mismatch();
  }
  float *const result = x.queries.Prepare(y), *const kept = x.queries.Prepare(statistics);
  ForEachHead(pool, x.all, [&](const Block& sequence, const Workspace& work) {
    Attend(sequence, work, result, kept);
  });
  return ffi::Error::Success();
}

ffi::Error Backward(ffi::ThreadPool pool, float scale, int32_t causal, Heads q, Heads k, Heads v,
                    Integers queries, Integers keys, Scores bias, Probability p, Seed seed, Heads y,
                    Heads statistics, Heads dy, ffi::Result<Heads> dq, ffi::Result<Heads> dk,
                    ffi::Result<Heads> dv) {
  if (!AreHeads(q, k, v)) return Mismatch();
  const Operands x(scale, causal, q, k, v, queries, keys, bias, p, seed);
  const int64_t size = x.all.size, width = x.all.value_size;
  if (!x.fit || !x.queries.Has(y, width) || !x.queries.Has(statistics, 2) ||
      !x.queries.Has(dy, width) || !x.queries.Has(*dq, size) || !x.keys.Has(*dk, size) ||
      !x.keys.Has(*dv, width)) {
    return Mismatch();
  }
  const Gradients gradients{y.typed_data(),        statistics.typed_data(), dy.typed_data(),
                            x.queries.Prepare(dq), x.keys.Prepare(dk),      x.keys.Prepare(dv)};
  ForEachHead(pool, x.all, [&](const Block& sequence, const Workspace& work) {
    AttendBackward(sequence, work, gradients);
  });
  return ffi::Error::Success();
}

template <class Buffer>
Strided View(const Buffer& x) {
  return {x.typed_data(), x.dimensions().back()};
}

Chosen Only(const std::vector<int64_t>& rows) { return {int64_t(rows.size()), rows.data()}; }

bool HasShape(const Matrix& x, int64_t rows, int64_t columns) {
  return x.dimensions()[0] == rows && x.dimensions()[1] == columns;
}

bool HaveSameRows(const Groups& x, const Groups& y) {
  return x.dimensions()[0] == y.dimensions()[0] && x.dimensions()[1] == y.dimensions()[1];
}

ffi::Error LiveLinear(ffi::ThreadPool pool, Groups x, Integers sizes, Matrix weight, Vector bias,
                      ffi::Result<Groups> y) {
  const int64_t depth = x.dimensions()[2], columns = y->dimensions()[2];
  if (!HaveSameRows(x, *y) || !HasShape(weight, depth, columns) || bias.dimensions()[0] != columns) {
    return Mismatch();
  }
  const Live live = LiveRows(sizes, x);
  const Rows result{WithSpareRowsCleared(y, live, columns), columns};
  if (live.groups == 1 && live.rows <= 16 && depth * columns >= 1 << 17) {
    MultiplyThin(pool, live.rows, depth, columns, x.typed_data(), weight.typed_data(), result.data);
    for (int64_t i = 0; i < live.rows; ++i) {
      std::transform(result[i], result[i + 1], bias.typed_data(), result[i], std::plus());
    }
    return ffi::Error::Success();
  }
  MultiplyByPanels(pool, Only(live.Listed()), columns, {depth}, View(x), View(weight),
                   bias.typed_data(), result, nullptr);
  return ffi::Error::Success();
}

// An empty `weight` and `dx` say that `x` needs no gradient.
ffi::Error LiveLinearGrad(ffi::ThreadPool pool, Groups x, Integers sizes, Matrix weight, Groups dy,
                          ffi::Result<Groups> dx, ffi::Result<Matrix> d_weight,
                          ffi::Result<Vector> d_bias) {
  const int64_t depth = x.dimensions()[2], columns = dy.dimensions()[2];
  const int64_t width = dx->dimensions()[2];
  if (!HaveSameRows(x, dy) || !HaveSameRows(x, *dx) || !HasShape(weight, width, columns) ||
      !HasShape(*d_weight, depth, columns) || d_bias->dimensions()[0] != columns) {
    return Mismatch();
  }
  const Live live = LiveRows(sizes, x);
  const Rows d_rows{WithSpareRowsCleared(dx, live, width), width};
  std::vector<int64_t> rows = live.Listed();
  const ZeroRows zeros{columns, depth, width, dy.typed_data(), x.typed_data(), d_rows.data};
  zeros.Drop(pool, weight.typed_data(), rows);
  MultiplyByPanels(pool, {depth}, columns, Only(rows), View(x).Transposed(), View(dy), nullptr,
                   {d_weight->typed_data(), columns}, d_bias->typed_data());
  MultiplyByPanels(pool, Only(rows), width, {columns}, View(dy), View(weight).Transposed(), nullptr,
                   d_rows, nullptr);
  return ffi::Error::Success();
}

bool AreAlike(const Groups& x, const Groups& y, const Vector& weight, const Vector& bias) {
  const int64_t width = x.dimensions()[2];
  return HaveSameRows(x, y) && y.dimensions()[2] == width && weight.dimensions()[0] == width &&
         bias.dimensions()[0] == width;
}

template <class Kernel>
void RunOnShare(const Kernel& kernel, Live live, int64_t part, int64_t parts) {
  live.ForEachRun(Share(live.count(), part, parts), [&](Range run) { RunWidest(kernel, run); });
}

ffi::Error LiveLayerNorm(ffi::ThreadPool pool, float epsilon, Groups x, Integers sizes,
                         Vector weight, Vector bias, ffi::Result<Groups> y) {
  if (!AreAlike(x, *y, weight, bias)) return Mismatch();
  const Live live = LiveRows(sizes, x);
  const int64_t width = x.dimensions()[2];
  const LayerNorm kernel{width, epsilon, x.typed_data(), weight.typed_data(), bias.typed_data(),
                         WithSpareRowsCleared(y, live, width)};
  const int64_t parts = PartsFor(pool, 16 * live.count() * width, live.count());
  ForEachPart(pool, parts, [&](int64_t part) { RunOnShare(kernel, live, part, parts); });
  return ffi::Error::Success();
}

// Each thread adds up the parameters' gradients for its own rows.
ffi::Error LiveLayerNormGrad(ffi::ThreadPool pool, float epsilon, Groups x, Integers sizes,
                             Vector weight, Groups dy, ffi::Result<Groups> dx,
                             ffi::Result<Vector> d_weight, ffi::Result<Vector> d_bias) {
  if (!AreAlike(x, dy, weight, weight) || !AreAlike(x, *dx, *d_weight, *d_bias)) return Mismatch();
  const Live live = LiveRows(sizes, x);
  const int64_t width = x.dimensions()[2], size = 2 * width + 16;
  const int64_t parts = PartsFor(pool, 32 * live.count() * width, live.count());
  float* const d_rows = WithSpareRowsCleared(dx, live, width);
  std::vector<float> sums(parts * size);
  ForEachPart(pool, parts, [&](int64_t part) {
    float* const own = sums.data() + part * size;
    const LayerNormGradient kernel{width, epsilon, x.typed_data(), weight.typed_data(),
                                   dy.typed_data(), d_rows, own, own + width};
    RunOnShare(kernel, live, part, parts);
  });
  for (int64_t i = size; i < parts * size; ++i) sums[i % size] += sums[i];
  std::copy_n(sums.data(), width, d_weight->typed_data());
  std::copy_n(sums.data() + width, width, d_bias->typed_data());
  return ffi::Error::Success();
}

auto Bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }

auto BindLinear() { return Bind().Arg<Groups>().Arg<Integers>().Arg<Matrix>(); }

auto BindLayerNorm() {
  return Bind().Attr<float>("epsilon").Arg<Groups>().Arg<Integers>().Arg<Vector>();
}

auto BindAttention() {
  return Bind()
      .Attr<float>("scale")
      .Attr<int32_t>("causal")
      .Arg<Heads>()
      .Arg<Heads>()
      .Arg<Heads>()
      .Arg<Integers>()
      .Arg<Integers>()
      .Arg<Scores>()
      .Arg<Probability>()
      .Arg<Seed>();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_attention, Forward, BindAttention().Ret<Heads>().Ret<Heads>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    tracer_attention_grad, Backward,
    BindAttention().Arg<Heads>().Arg<Heads>().Arg<Heads>().Ret<Heads>().Ret<Heads>().Ret<Heads>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_live_linear, LiveLinear,
                              BindLinear().Arg<Vector>().Ret<Groups>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_live_linear_grad, LiveLinearGrad,
                              BindLinear().Arg<Groups>().Ret<Groups>().Ret<Matrix>().Ret<Vector>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_live_layer_norm, LiveLayerNorm,
                              BindLayerNorm().Arg<Vector>().Ret<Groups>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    tracer_live_layer_norm_grad, LiveLayerNormGrad,
    BindLayerNorm().Arg<Groups>().Ret<Groups>().Ret<Vector>().Ret<Vector>());

#pragma GCC visibility pop

}  // namespace tracer
