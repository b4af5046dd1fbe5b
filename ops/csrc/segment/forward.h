// Pooling in one pass over the rows, which may be looked up in a table on the way.
#pragma once

#include "batch.h"

namespace tracer {

struct Forward {
  const float* values;  // [value_rows, width]
  const int32_t* ids;   // row r of the batch is values[ids[r]], or values[r] if this is null
  const int32_t* offsets;
  int64_t value_rows, live_rows, width;
  Mode mode;
  float pad;
  float* pooled;     // [sequences, width]
  int32_t* winners;  // [sequences, width] for max and min, or null if not wanted

  template <int kLanes>
  TRACER_INLINE void Run(Range sequences) const {
    ids ? ChooseReduction<kLanes, true>(sequences) : ChooseReduction<kLanes, false>(sequences);
  }

 private:
  template <int kLanes, bool kLookup>
  TRACER_INLINE void ChooseReduction(Range sequences) const {
    if (TakesEdge(mode)) return CopyEdges<kLookup>(sequences);
    if (!HasWinners(mode)) return Sum<kLanes, kLookup>(sequences);
    if (mode == Mode::kMax && winners) return Select<kLanes, kLookup, true, true>(sequences);
    if (mode == Mode::kMax) return Select<kLanes, kLookup, true, false>(sequences);
    if (winners) return Select<kLanes, kLookup, false, true>(sequences);
    Select<kLanes, kLookup, false, false>(sequences);
  }

  template <bool kLookup>
  TRACER_INLINE void CopyEdges(Range sequences) const {
    for (int64_t sequence = sequences.begin; sequence < sequences.end; ++sequence) {
      const Range rows = RowsUsed(mode, {offsets[sequence], offsets[sequence + 1]});
      float* const target = pooled + sequence * width;
      if (rows.begin == rows.end) std::fill_n(target, width, pad);
      if (rows.begin != rows.end) std::copy_n(Row<kLookup>(rows.begin), width, target);
    }
  }

  template <int kLanes, bool kLookup>
  TRACER_INLINE void Sum(Range sequences) const {
    const int64_t rows_ahead = RowsAhead();
    std::vector<double> totals;
    const auto visit = [&](auto tile, Block block) TRACER_INLINE_LAMBDA {
      using T = decltype(tile);
      if (__builtin_expect(block.rows.end - block.rows.begin > kRun, 0)) {
        return SumLongBlock<T, kLookup>(block, rows_ahead, totals);
      }
      SumBlock<T, kLookup>(block, rows_ahead);
    };
    ForEachBlock<kLanes, 8>(offsets, sequences, {offsets[sequences.begin], INT64_MAX}, width, visit);
  }

  // A running float32 sum of a million rows drifts by 1%. So a long sequence is added up `kRun`
  // rows at a time, and those sums go into `totals`, which has a double for each column.
  static constexpr int64_t kRun = 256;

  template <class T, bool kLookup>
  TRACER_INLINE void SumLongBlock(Block block, int64_t rows_ahead,
                                  std::vector<double>& totals) const {
    using Floats = typename T::Floats;
    const auto [sequence, column, rows, stretch] = block;
    float* const target = pooled + sequence * width + column;
    if (stretch.begin == rows.begin) {
      totals.resize(width);
      std::fill_n(&totals[column], T::kColumns, 0.0);
      std::fill_n(target, T::kColumns, 0.0f);
    }
    for (int64_t row = stretch.begin; row < stretch.end;) {
      Floats sum[T::kCount];
      TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) {
        sum[i] = Load<Floats>(target + i * T::kLanes);
      }
      for (const int64_t end = std::min((row | (kRun - 1)) + 1, stretch.end); row < end; ++row) {
        Prefetch<T, kLookup>(row + rows_ahead, column);
        const float* source = Row<kLookup>(row) + column;
        TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) {
          sum[i] += Load<Floats>(source + i * T::kLanes);
        }
      }
      TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) Store(target + i * T::kLanes, sum[i]);
      if (row % kRun != 0 && row != rows.end) continue;
      for (int i = 0; i < T::kColumns; ++i) totals[column + i] += std::exchange(target[i], 0.0f);
    }
    if (stretch.end != rows.end) return;
    const double divisor = Divisor(mode, rows.end - rows.begin);
    for (int i = 0; i < T::kColumns; ++i) target[i] = totals[column + i] / divisor;
  }

  template <class T, bool kLookup>
  TRACER_INLINE void SumBlock(Block block, int64_t rows_ahead) const {
    using Floats = typename T::Floats;
    using Ints = typename T::Ints;
    const auto [sequence, column, rows, stretch] = block;
    float* const target = pooled + sequence * width + column;
    if (rows.begin == rows.end) return void(std::fill_n(target, T::kColumns, pad));
    const bool is_first = stretch.begin == rows.begin;
    const float* start = is_first ? Row<kLookup>(rows.begin) + column : target;
    Floats sum[T::kCount];
    TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) sum[i] = Load<Floats>(start + i * T::kLanes);
    if (is_first) Prefetch<T, kLookup>(rows.begin + rows_ahead, column);
    int64_t row = stretch.begin + is_first;
    if (!kLookup && IsNarrow<T>(width) && row + kShortRows <= live_rows) {
      const float* source = values + row * T::kColumns;
      TRACER_UNROLL for (int ahead = 0; ahead < kShortRows - 1; ++ahead, ++row) {
        const int32_t is_inside = static_cast<int32_t>(row - stretch.end) >> 31;
        TRACER_UNROLL for (int i = 0; i < T::kCount; ++i, source += T::kLanes) {
          const Ints value = Load<Ints>(source) & is_inside;
          sum[i] += Load<Floats>(&value);
        }
      }
    }
    for (; row < stretch.end; ++row) {
      Prefetch<T, kLookup>(row + rows_ahead, column);
      const float* source = Row<kLookup>(row) + column;
      TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) {
        sum[i] += Load<Floats>(source + i * T::kLanes);
      }
    }
    if (mode != Mode::kSum && stretch.end == rows.end) {
      const float divisor = Divisor(mode, rows.end - rows.begin);
      TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) sum[i] /= divisor;
    }
    TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) Store(target + i * T::kLanes, sum[i]);
  }

  // The CPU's own maximum skips a NaN, and testing each value for one triples the work. So the
  // values are also added into `probe`, and only if that is NaN does a second pass look for them.
  template <int kLanes, bool kLookup, bool kMax, bool kTrack>
  TRACER_INLINE void Select(Range sequences) const {
    const int64_t rows_ahead = RowsAhead();
    float probe[kLanes] = {};
    const auto visit = [&](auto tile, Block block) TRACER_INLINE_LAMBDA {
      using Floats = typename decltype(tile)::Floats;
      Floats total = Load<Floats>(probe);
      SelectInBlock<decltype(tile), kLookup, kMax, kTrack>(block, rows_ahead, total);
      Store(probe, total);
    };
    const Range span{offsets[sequences.begin], INT64_MAX};
    ForEachBlock<kLanes, kTrack && kLanes < 16 ? 4 : 8>(offsets, sequences, span, width, visit);
    if (std::any_of(probe, probe + kLanes, [](float x) { return x != x; })) {
      SelectNaNs<kLookup>(sequences);
    }
  }

  template <class T, bool kLookup, bool kMax, bool kTrack>
  TRACER_INLINE void SelectInBlock(Block block, int64_t rows_ahead,
                                   typename T::Floats& total) const {
    using Floats = typename T::Floats;
    using Ints = typename T::Ints;
    const auto [sequence, column, rows, stretch] = block;
    const int64_t at = sequence * width + column, last = stretch.end - 1;
    if (rows.begin == rows.end) {
      std::fill_n(pooled + at, T::kColumns, pad);
      if (kTrack) std::fill_n(winners + at, T::kColumns, kNoWinner);
      return;
    }
    const bool is_first = stretch.begin == rows.begin;
    const float* start = is_first ? Row<kLookup>(rows.begin) + column : pooled + at;
    Floats best[T::kCount];
    Ints winner[T::kCount] = {};
    TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) {
      best[i] = Load<Floats>(start + i * T::kLanes);
      if constexpr (kTrack) {
        winner[i] = is_first ? Ints{} + static_cast<int32_t>(rows.begin)
                             : Load<Ints>(winners + at + i * T::kLanes);
      }
    }
    const int64_t first_column = column;  // a lambda cannot capture a structured binding
    Floats seen{};
    const auto offer = [&](int64_t row) TRACER_INLINE_LAMBDA {
      const float* source = Row<kLookup>(row) + first_column;
      Floats sum;
      TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) {
        const Floats value = Load<Floats>(source + i * T::kLanes);
        // A tie keeps the earlier row.
        if constexpr (kTrack) {
          const Ints here = Ints{} + static_cast<int32_t>(row);
          winner[i] = (kMax ? value > best[i] : value < best[i]) ? here : winner[i];
        }
        best[i] = (kMax ? value > best[i] : value < best[i]) ? value : best[i];
        sum = i ? sum + value : value;
      }
      seen += sum;
    };
    if (is_first) Prefetch<T, kLookup>(rows.begin + rows_ahead, column);
    int64_t row = stretch.begin + is_first;
    if (!kLookup && IsNarrow<T>(width)) {
      TRACER_UNROLL for (int i = 0; i < kShortRows - 1; ++i) offer(std::min(row++, last));
    }
    for (; row <= last; ++row) {
      Prefetch<T, kLookup>(row + rows_ahead, column);
      offer(row);
    }
    TRACER_UNROLL for (int i = 0; i < T::kCount; ++i) {
      Store(pooled + at + i * T::kLanes, best[i]);
      if constexpr (kTrack) Store(winners + at + i * T::kLanes, winner[i]);
    }
    total += seen;
  }

  // The first NaN of a column wins.
  template <bool kLookup>
  void SelectNaNs(Range sequences) const {
    for (int64_t sequence = sequences.begin; sequence < sequences.end; ++sequence) {
      for (int64_t row = offsets[sequence + 1] - 1; row >= offsets[sequence]; --row) {
        const float* const source = Row<kLookup>(row);
        for (int64_t column = 0; column < width; ++column) {
          if (source[column] == source[column]) continue;
          pooled[sequence * width + column] = source[column];
          if (winners) winners[sequence * width + column] = static_cast<int32_t>(row);
        }
      }
    }
  }

  int64_t RowsAhead() const { return std::max<int64_t>(1024 / width, 8); }

  template <bool kLookup>
  TRACER_INLINE const float* Row(int64_t row) const {
    return values + (kLookup ? Clamp(ids[row], value_rows) : row) * width;
  }

  template <class T, bool kLookup>
  TRACER_INLINE void Prefetch(int64_t row, int64_t column) const {
    if (!kLookup) return;  // the CPU foresees reads that are in order
    const float* source = Row<kLookup>(std::min(row, live_rows - 1)) + column;
    TRACER_UNROLL for (int i = 0; i < T::kColumns; i += 16) __builtin_prefetch(source + i);
  }
};

}  // namespace tracer
