// The XLA entry points: check shapes, split the work over XLA's threads, and run a kernel.
// Nothing here uses Python's API, so one build loads into any interpreter.

#include <optional>

#include "backward.h"
#include "coalesce.h"
#include "forward.h"
#include "launch.h"

namespace tracer {
namespace {

using Matrix = ffi::BufferR2<ffi::F32>;
using Winners = ffi::BufferR2<ffi::S32>;
using Indices = ffi::BufferR1<ffi::S32>;

// Waking a thread takes about as long as streaming this many floats.
constexpr int64_t kFloatsPerPart = 1 << 17;
constexpr int64_t kPartsPerThread = 4;

// Calls `work(part, parts)` for every part, with as many parts as `floats` is worth.
template <class Work>
void InParallel(ffi::ThreadPool& pool, int64_t floats, int64_t parts_per_thread, const Work& work) {
  const int64_t threads = floats < 2 * kFloatsPerPart ? 1 : pool.num_threads();
  if (threads <= 1) return work(0, 1);
  const int64_t parts = std::min(floats / kFloatsPerPart, threads * parts_per_thread);
  ForEachPart(pool, parts, [&](int64_t part) { work(part, parts); });
}

template <class Buffer>
int64_t Size(const Buffer& buffer, int axis = 0) {
  return buffer.dimensions()[axis];
}

template <class Buffer>
bool HasRowPerSequence(const Buffer& buffer, const Indices& offsets, int64_t width) {
  return Size(buffer) == Size(offsets) - 1 && Size(buffer, 1) == width && width > 0;
}

bool IsMode(int32_t mode) { return mode >= 0 && mode <= static_cast<int32_t>(Mode::kLast); }

// Takes a cotangent, and its winners if the mode has any, from `operands` at `next`.
std::optional<Cotangent> TakeCotangent(ffi::RemainingArgs operands, size_t& next, int32_t mode,
                                       const Indices& offsets, int64_t width) {
  auto values = operands.get<Matrix>(next++);
  if (!IsMode(mode) || !values || !HasRowPerSequence(*values, offsets, width)) return {};
  Cotangent cotangent{static_cast<Mode>(mode), values->typed_data(), nullptr};
  if (!HasWinners(cotangent.mode)) return cotangent;
  auto winners = operands.get<Winners>(next++);
  if (!winners || !HasRowPerSequence(*winners, offsets, width)) return {};
  cotangent.winners = winners->typed_data();
  return cotangent;
}

void PoolWhole(ffi::ThreadPool& pool, const Forward& kernel, const Offsets& offsets) {
  const int64_t floats = (offsets.live_rows() + offsets.sequences()) * kernel.width;
  InParallel(pool, floats, kPartsPerThread, [&](int64_t part, int64_t parts) {
    RunWidest(kernel, offsets.Part(part, parts));
  });
}

// Whether one sequence has so many of the rows that the other threads would sit waiting for it.
bool IsLopsided(const Forward& kernel, const Offsets& offsets) {
  const int64_t many = std::max(offsets.live_rows() / 4, 8 * kFloatsPerPart / kernel.width);
  return !TakesEdge(kernel.mode) && offsets.live_rows() > many && offsets.Longest() > many;
}

// Cuts the sequences into pieces, pools the pieces, and then pools each sequence's pieces.
void PoolInPieces(ffi::ThreadPool& pool, const Forward& whole, const Offsets& offsets) {
  const int64_t width = whole.width, piece_rows = std::max<int64_t>(kFloatsPerPart / width, 16);
  std::vector<int32_t> cuts{0}, first_piece{0};
  for (int64_t sequence = 0; sequence < offsets.sequences(); ++sequence) {
    const int64_t end = whole.offsets[sequence + 1];
    while (cuts.back() < end) cuts.push_back(std::min(cuts.back() + piece_rows, end));
    first_piece.push_back(cuts.size() - 1);
  }
  const int64_t count = first_piece.back();
  std::vector<float> pooled(count * width);
  std::vector<int32_t> winners(whole.winners ? count * width : 0);

  Forward pieces = whole;
  pieces.mode = HasWinners(whole.mode) ? whole.mode : Mode::kSum;
  pieces.offsets = cuts.data();
  pieces.pooled = pooled.data();
  pieces.winners = whole.winners ? winners.data() : nullptr;
  PoolWhole(pool, pieces, Offsets(cuts.data(), count, whole.live_rows));

  const Forward merge{pooled.data(), nullptr, first_piece.data(), count, count, width,
                      pieces.mode, whole.pad, whole.pooled, whole.winners};
  PoolWhole(pool, merge, Offsets(first_piece.data(), offsets.sequences(), count));
  for (int64_t sequence = 0; sequence < offsets.sequences(); ++sequence) {
    const int64_t length = whole.offsets[sequence + 1] - whole.offsets[sequence];
    for (int64_t column = 0, at = sequence * width; length && column < width; ++column, ++at) {
      if (whole.winners) whole.winners[at] = winners[whole.winners[at] * width + column];
      if (pieces.mode != whole.mode) whole.pooled[at] /= Divisor(whole.mode, length);
    }
  }
}

ffi::Error Pool(ffi::ThreadPool pool, int32_t mode, float pad, Matrix values, Indices raw_offsets,
                ffi::RemainingArgs maybe_ids, ffi::Result<Matrix> pooled,
                ffi::RemainingRets maybe_winners) {
  const int64_t width = Size(values, 1);
  if (!IsMode(mode) || !Size(values) || !HasRowPerSequence(*pooled, raw_offsets, width)) {
    return Mismatch();
  }
  int64_t rows = Size(values);
  const int32_t* ids = nullptr;
  if (!maybe_ids.empty()) {
    auto buffer = maybe_ids.get<Indices>(0);
    if (!buffer) return Mismatch();
    ids = buffer->typed_data();
    rows = Size(*buffer);
  }
  int32_t* winners = nullptr;
  if (!maybe_winners.empty()) {
    auto buffer = maybe_winners.get<Winners>(0);
    if (!buffer || !HasRowPerSequence(**buffer, raw_offsets, width)) return Mismatch();
    if (!HasWinners(static_cast<Mode>(mode))) return Mismatch();
    winners = (*buffer)->typed_data();
    PreferHugePages(winners, (*buffer)->size_bytes());
  }
  const Offsets offsets(raw_offsets.typed_data(), Size(*pooled), rows);
  const Forward kernel{values.typed_data(), ids, offsets.data(), Size(values), offsets.live_rows(),
                       width, static_cast<Mode>(mode), pad, pooled->typed_data(), winners};
  PreferHugePages(pooled->untyped_data(), pooled->size_bytes());
  (IsLopsided(kernel, offsets) ? PoolInPieces : PoolWhole)(pool, kernel, offsets);
  return ffi::Error::Success();
}

ffi::Error Unpool(ffi::ThreadPool pool, int32_t mode, Indices raw_offsets,
                  ffi::RemainingArgs operands, ffi::Result<Matrix> gradient) {
  const int64_t rows = Size(*gradient), width = Size(*gradient, 1);
  size_t next = 0;
  const auto cotangent = TakeCotangent(operands, next, mode, raw_offsets, width);
  if (!cotangent) return Mismatch();
  const Offsets offsets(raw_offsets.typed_data(), Size(raw_offsets) - 1, rows);
  const RowGradient kernel{*cotangent, offsets.data(), offsets.sequences(), width,
                           gradient->typed_data()};
  PreferHugePages(gradient->untyped_data(), gradient->size_bytes());
  InParallel(pool, rows * width, kPartsPerThread, [&](int64_t part, int64_t parts) {
    RunWidest(kernel, {rows * part / parts, rows * (part + 1) / parts});
  });
  return ffi::Error::Success();
}

ffi::Error LookupGrad(ffi::ThreadPool pool, ffi::Span<const int32_t> modes, Indices ids,
                      Indices raw_offsets, ffi::RemainingArgs operands,
                      ffi::Result<Matrix> gradient) {
  const int64_t words = Size(*gradient), width = Size(*gradient, 1);
  std::vector<Cotangent> cotangents;
  size_t next = 0;
  for (const int32_t mode : modes) {
    const auto cotangent = TakeCotangent(operands, next, mode, raw_offsets, width);
    if (!cotangent) return Mismatch();
    cotangents.push_back(*cotangent);
  }
  if (cotangents.empty() || !words) return Mismatch();
  const Offsets offsets(raw_offsets.typed_data(), Size(raw_offsets) - 1, Size(ids));
  const TableGradient kernel{cotangents.data(), static_cast<int64_t>(cotangents.size()),
                             ids.typed_data(), offsets.data(), offsets.sequences(), words, width,
                             gradient->typed_data()};
  PreferHugePages(gradient->untyped_data(), gradient->size_bytes());
  // Every part reads all the ids, so there is only one for each thread. Zeroing a row is cheap.
  InParallel(pool, (words / 4 + offsets.live_rows()) * width, 1, [&](int64_t part, int64_t parts) {
    RunWidest(kernel, {words * part / parts, words * (part + 1) / parts});
  });
  return ffi::Error::Success();
}

ffi::Error SegmentIds(Indices raw_offsets, ffi::Result<Indices> result) {
  if (!Size(raw_offsets)) return Mismatch();
  const Offsets offsets(raw_offsets.typed_data(), Size(raw_offsets) - 1, Size(*result));
  int32_t* const ids = result->typed_data();
  for (int32_t sequence = 0; sequence < offsets.sequences(); ++sequence) {
    std::fill(ids + offsets.data()[sequence], ids + offsets.data()[sequence + 1], sequence);
  }
  std::fill(ids + offsets.live_rows(), ids + Size(*result), offsets.sequences());
  return ffi::Error::Success();
}

ffi::Error Coalesce(ffi::ThreadPool pool, int32_t size, Indices ids, Matrix rows,
                    ffi::Result<Indices> unique, ffi::Result<Matrix> sums) {
  const int64_t count = Size(ids), width = Size(rows, 1);
  if (Size(rows) != count || Size(*unique) != count || sums->size_bytes() != rows.size_bytes()) {
    return Mismatch();
  }
  const auto places = NumberIds(ids.typed_data(), count, size, unique->typed_data());
  const AddRows kernel{places.data(), count, width, rows.typed_data(), sums->typed_data()};
  InParallel(pool, count * width, 1, [&](int64_t part, int64_t parts) {
    RunWidest(kernel, Share(count, part, parts));
  });
  return ffi::Error::Success();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_pool, Pool,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Attr<int32_t>("mode")
                                  .Attr<float>("pad")
                                  .Arg<Matrix>()
                                  .Arg<Indices>()
                                  .RemainingArgs()
                                  .Ret<Matrix>()
                                  .RemainingRets());

XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_unpool, Unpool,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Attr<int32_t>("mode")
                                  .Arg<Indices>()
                                  .RemainingArgs()
                                  .Ret<Matrix>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_lookup_grad, LookupGrad,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Attr<ffi::Span<const int32_t>>("modes")
                                  .Arg<Indices>()
                                  .Arg<Indices>()
                                  .RemainingArgs()
                                  .Ret<Matrix>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_segment_ids, SegmentIds,
                              ffi::Ffi::Bind().Arg<Indices>().Ret<Indices>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(tracer_coalesce, Coalesce,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Attr<int32_t>("size")
                                  .Arg<Indices>()
                                  .Arg<Matrix>()
                                  .Ret<Indices>()
                                  .Ret<Matrix>());

#pragma GCC visibility pop

}  // namespace tracer
