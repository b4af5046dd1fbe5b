// The gradients of pooling: for the rows themselves, and for the table they were looked up in.
#pragma once

#include "batch.h"

namespace tracer {

// What comes back from one pooling.
struct Cotangent {
  Mode mode;
  const float* values;     // [sequences, width]
  const int32_t* winners;  // [sequences, width] for max and min, otherwise null
};

// Writes each of the given rows once.
struct RowGradient {
  Cotangent cotangent;
  const int32_t* offsets;
  int64_t sequences, width;
  float* gradient;  // [rows, width]

  template <int kLanes>
  TRACER_INLINE void Run(Range span) const {
    const int32_t* const ends = offsets + 1;
    const Range from{std::upper_bound(ends, ends + sequences, span.begin) - ends, sequences};
    if (TakesEdge(cotangent.mode)) return ToEdges(from, span);
    cotangent.winners ? Spread<kLanes, true>(from, span) : Spread<kLanes, false>(from, span);
    Zero({std::clamp<int64_t>(offsets[sequences], span.begin, span.end), span.end});
  }

 private:
  TRACER_INLINE void Zero(Range rows) const {
    std::fill(gradient + rows.begin * width, gradient + rows.end * width, 0.0f);
  }

  TRACER_INLINE void ToEdges(Range from, Range span) const {
    for (int64_t sequence = from.begin; sequence < from.end; ++sequence) {
      const Range edge = RowsUsed(cotangent.mode, {offsets[sequence], offsets[sequence + 1]});
      if (edge.begin >= span.end) break;
      if (edge.begin == edge.end || edge.begin < span.begin) continue;
      Zero({std::exchange(span.begin, edge.end), edge.begin});
      std::copy_n(cotangent.values + sequence * width, width, gradient + edge.begin * width);
    }
    Zero(span);
  }

  template <int kLanes, bool kWinners>
  TRACER_INLINE void Spread(Range from, Range span) const {
    const auto visit = [&](auto tile, Block block) TRACER_INLINE_LAMBDA {
      SpreadBlock<decltype(tile), kWinners>(block, span.end);
    };
    ForEachBlock<kLanes, kWinners ? 4 : 8>(offsets, from, span, width, visit);
  }

  template <class T, bool kWinners>
  TRACER_INLINE void SpreadBlock(Block block, int64_t span_end) const {
    using Floats = typename T::Floats;
    using Ints = typename T::Ints;
    const auto [sequence, column, rows, stretch] = block;
    const int64_t at = sequence * width + column;
    Floats share[T::kCount];
    Ints winner[T::kCount] = {};
    TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) {
      share[i] = Load<Floats>(cotangent.values + at + i * T::kLanes);
      if constexpr (kWinners) winner[i] = Load<Ints>(cotangent.winners + at + i * T::kLanes);
    }
    if (!kWinners && cotangent.mode != Mode::kSum) {
      const float divisor = Divisor(cotangent.mode, rows.end - rows.begin);
      TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) share[i] /= divisor;
    }
    const auto write = [&](int64_t row) TRACER_INLINE_LAMBDA {
      float* target = gradient + row * width + column;
      TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) {
        const Ints receives = kWinners ? winner[i] == static_cast<int32_t>(row) : ~Ints{};
        Store(target + i * T::kLanes, Load<Ints>(&share[i]) & receives);
      }
    };
    int64_t row = stretch.begin;
    // Rows written past the end of this sequence are written again by those that follow.
    if (IsNarrow<T>(width) && row + kShortRows <= span_end) {
      TRACER_UNROLL for (int i = 0; i < kShortRows; ++i) write(row++);
    }
    for (; row < stretch.end; ++row) write(row);
  }
};

// Writes the given rows of the table's gradient. Threads own rows, so sums come in a fixed order.
struct TableGradient {
  const Cotangent* cotangents;
  int64_t cotangent_count;
  const int32_t* ids;
  const int32_t* offsets;
  int64_t sequences, words, width;
  float* gradient;  // [words, width]

  template <int kLanes>
  TRACER_INLINE void Run(Range owned) const {
    std::fill(gradient + owned.begin * width, gradient + owned.end * width, 0.0f);
    for (int64_t i = 0; i < cotangent_count; ++i) {
      const Cotangent cotangent = cotangents[i];
      cotangent.winners ? AddToWinners(cotangent, owned) : AddToAll<kLanes>(cotangent, owned);
    }
  }

 private:
  struct Update {
    int32_t word, sequence;
  };
  static constexpr int64_t kUpdates = 512, kAhead = 12;

  // Updates are listed first, without a branch on who owns them, and then applied with prefetch.
  template <int kLanes>
  TRACER_INLINE void AddToAll(Cotangent cotangent, Range owned) const {
    Update updates[kUpdates];
    int64_t count = 0;
    for (int64_t sequence = 0; sequence < sequences; ++sequence) {
      const Range rows = RowsUsed(cotangent.mode, {offsets[sequence], offsets[sequence + 1]});
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t word = Clamp(ids[row], words);
        updates[count] = {static_cast<int32_t>(word), static_cast<int32_t>(sequence)};
        count += (word >= owned.begin) & (word < owned.end);
        if (count == kUpdates) Apply<kLanes>(cotangent, updates, std::exchange(count, 0));
      }
    }
    Apply<kLanes>(cotangent, updates, count);
  }

  template <int kLanes>
  TRACER_INLINE void Apply(Cotangent cotangent, const Update* updates, int64_t count) const {
    const bool is_scaled = cotangent.mode == Mode::kAverage || cotangent.mode == Mode::kSqrt;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t sequence = updates[i].sequence;
      const float scale =
          is_scaled ? 1 / Divisor(cotangent.mode, offsets[sequence + 1] - offsets[sequence]) : 1;
      const float* source = cotangent.values + sequence * width;
      const float* later = gradient + updates[std::min(i + kAhead, count - 1)].word * width;
      float* target = gradient + updates[i].word * width;
      ForEachTile<kLanes, 4>(width, [&](auto tile, int64_t column) TRACER_INLINE_LAMBDA {
        using T = decltype(tile);
        using Floats = typename T::Floats;
        TRACER_UNROLL for (int c = 0; c < T::kColumns; c += 16) {
          __builtin_prefetch(later + column + c, 1);
        }
        TRACER_UNROLL for (int c = 0; c < T::kColumns; c += T::kLanes) {
          const Floats share = Load<Floats>(source + column + c) * scale;
          Store(target + column + c, Load<Floats>(target + column + c) + share);
        }
      });
    }
  }

  TRACER_INLINE void AddToWinners(Cotangent cotangent, Range owned) const {
    const int64_t live_rows = offsets[sequences];
    float discarded = 0;
    for (int64_t at = 0; at < sequences * width; at += width) {
      for (int64_t column = 0; column < width; ++column) {
        const int64_t row = cotangent.winners[at + column];
        if (row < 0 || row >= live_rows) continue;
        const int64_t word = Clamp(ids[row], words);
        const bool is_owned = (word >= owned.begin) & (word < owned.end);
        float& target = is_owned ? gradient[word * width + column] : discarded;
        target += cotangent.values[at + column];
      }
    }
  }
};

}  // namespace tracer
