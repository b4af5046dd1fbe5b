// What the pooling kernels share: a batch whose indices are safe to follow, and a walk over it.
#pragma once

#include "vectors.h"

namespace tracer {

// In the order of POOL_MODES in tracer_ops.
enum class Mode : int32_t { kSum, kAverage, kSqrt, kMax, kMin, kFirst, kLast };

constexpr int32_t kNoWinner = std::numeric_limits<int32_t>::max();

inline bool HasWinners(Mode mode) { return mode == Mode::kMax || mode == Mode::kMin; }
inline bool TakesEdge(Mode mode) { return mode == Mode::kFirst || mode == Mode::kLast; }

TRACER_INLINE float Divisor(Mode mode, int64_t length) {
  if (mode == Mode::kAverage) return static_cast<float>(length);
  return mode == Mode::kSqrt ? std::sqrt(static_cast<float>(length)) : 1.0f;
}

TRACER_INLINE int64_t Clamp(int64_t index, int64_t size) {
  return std::min(std::max(index, int64_t{0}), size - 1);
}

// The rows of a sequence that take part in its result.
TRACER_INLINE Range RowsUsed(Mode mode, Range rows) {
  if (mode == Mode::kFirst) rows.end = std::min(rows.end, rows.begin + 1);
  if (mode == Mode::kLast) rows.begin = std::max(rows.begin, rows.end - 1);
  return rows;
}

// Offsets that start at 0, never fall and stay within the rows, whatever the caller passed.
class Offsets {
 public:
  Offsets(const int32_t* offsets, int64_t sequences, int64_t rows)
      : data_(offsets), sequences_(sequences) {
    int faults = offsets[0] != 0 || offsets[sequences] > rows;
    for (int64_t i = 0; i < sequences; ++i) faults |= offsets[i] > offsets[i + 1];
    if (!faults) return;
    clamped_.resize(sequences + 1);
    for (int64_t i = 1; i <= sequences; ++i) {
      clamped_[i] = static_cast<int32_t>(std::clamp<int64_t>(offsets[i], clamped_[i - 1], rows));
    }
    data_ = clamped_.data();
  }
  Offsets(const Offsets&) = delete;

  const int32_t* data() const { return data_; }
  int64_t sequences() const { return sequences_; }
  int64_t live_rows() const { return data_[sequences_]; }

  int64_t Longest() const {
    int32_t longest = 0;
    for (int64_t i = 0; i < sequences_; ++i) longest = std::max(longest, data_[i + 1] - data_[i]);
    return longest;
  }

  // The sequences of one of `parts` parts that cost about the same: a row or a sequence counts 1.
  Range Part(int64_t part, int64_t parts) const { return {Cut(part, parts), Cut(part + 1, parts)}; }

 private:
  int64_t Cut(int64_t part, int64_t parts) const {
    const int64_t cost = (live_rows() + sequences_) * part / parts;
    const auto is_before = [&](const int32_t& offset) { return offset + (&offset - data_) < cost; };
    return std::partition_point(data_, data_ + sequences_, is_before) - data_;
  }

  const int32_t* data_;
  int64_t sequences_;
  std::vector<int32_t> clamped_;
};

// With narrow rows and short sequences, most of the time goes on mispredicting where a sequence
// ends. There a kernel does `kShortRows` rows of each without asking, and loops over the rest.
constexpr int kShortRows = 8;

template <class T>
TRACER_INLINE bool IsNarrow(int64_t width) {
  return T::kCount <= 2 && width == T::kColumns;
}

// One tile of a stretch of one sequence's rows.
struct Block {
  int64_t sequence, column;
  Range rows;     // of the whole sequence
  Range stretch;  // empty only if the sequence is
};

// Covers the rows of `sequences` that lie in `span` with blocks, and calls `visit(tile, block)` on
// each. A wide row takes several tiles, so rows go a window at a time to keep memory in order.
template <int kLanes, int kCount, class Visit>
TRACER_INLINE void ForEachBlock(const int32_t* offsets, Range sequences, Range span, int64_t width,
                                const Visit& visit) {
  const bool is_one_tile = width <= kLanes * kCount && (width & (width - 1)) == 0;
  const int64_t window_rows = is_one_tile ? INT32_MAX : std::max<int64_t>(2048 / width, 8);
  for (int64_t begin = span.begin; begin < span.end && sequences.begin < sequences.end;) {
    const int64_t end = std::min(begin + window_rows, span.end);
    int64_t next = sequences.begin;
    ForEachTile<kLanes, kCount>(width, [&](auto tile, int64_t column) TRACER_INLINE_LAMBDA {
      for (next = sequences.begin; next < sequences.end && offsets[next] < end; ++next) {
        const Range rows{offsets[next], offsets[next + 1]};
        visit(tile, Block{next, column, rows, Overlap(rows, {begin, end})});
      }
    });
    sequences.begin = offsets[next] > end ? next - 1 : next;
    begin = end;
  }
}

}  // namespace tracer
