// Attention within each sequence of a batch: FlashAttention (Dao et al., 2022), one head of one
// sequence at a time, so that threads never write to the same place.
//
// Scores are held as [keys, queries]. A vector then spans queries, and the softmax over the keys
// needs no sum across its lanes, however short the sequence.
#pragma once

#include "matrix/product.h"

namespace tracer {
namespace {

constexpr int64_t kQueries = 64, kKeys = 96;  // of one tile of scores
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// exp(x) for x up to about 0, as 2^n * exp(r) with |r| <= ln(2) / 2. NaN stays NaN.
template <class Tile, class Floats = typename Tile::Floats>
TRACER_INLINE Floats Exp(Floats x) {
  using Words = typename Tile::Words;
  constexpr float kRound = 3 << 22;  // adding it leaves a whole number in the low bits
  const Floats rounded = x * 1.44269504f + kRound, n = rounded - kRound;
  const Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Floats series = Floats{} + 1.0f / 5040;
  for (const float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * r + term;
  }
  const Words power = (Load<Words>(&rounded) + 127) << 23;
  return x < -87.0f ? Floats{} : series * Load<Floats>(&power);
}

// The same draws as `tracer_ops/dropout.py`.
template <class Words>
TRACER_INLINE Words Mix(Words x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
  x = (x ^ (x >> 13)) * 0xC2B2AE35u;
  return x ^ (x >> 16);
}

// What is added to the scores, and the steps between its sequences, heads, queries and keys.
struct Bias {
  const float* data;  // or null
  int64_t steps[4];
};

// What all heads of all sequences share. Arrays are [rows, heads, size]. Offsets count live rows,
// and in a padded batch each sequence is stored with spare rows after it.
struct Attention {
  int64_t sequences, heads, size, value_size;
  const float *q, *k, *v;
  const int32_t *q_offsets, *k_offsets;
  int64_t q_spare, k_spare;
  Bias bias;
  float scale;
  bool causal;
  float dropout;
  const uint32_t* seed;
};

// Some queries and some keys of one head of one sequence.
struct Block {
  const Attention& all;
  int64_t sequence, head;
  Range queries, keys;  // rows of the batch
  int64_t diagonal;     // a causal query sees the keys up to its own row plus this

  int64_t query_count() const { return queries.end - queries.begin; }
  int64_t key_count() const { return keys.end - keys.begin; }
  int64_t lanes() const { return RoundUp(query_count(), Lanes()); }

  Rows At(const float* array, int64_t row, int64_t size) const {
    return {const_cast<float*>(array) + (row * all.heads + head) * size, all.heads * size};
  }
  Rows OfQueries(const float* array, int64_t size) const {
    return At(array, queries.begin + sequence * all.q_spare, size);
  }
  Rows OfKeys(const float* array, int64_t size) const {
    return At(array, keys.begin + sequence * all.k_spare, size);
  }

  // As [keys, queries].
  Strided BiasOfScores() const {
    const int64_t* const steps = all.bias.steps;
    const Strided own{all.bias.data + sequence * steps[0] + head * steps[1], steps[3], steps[2]};
    return own.From(keys.begin - all.k_offsets[sequence], queries.begin - all.q_offsets[sequence]);
  }

  // Calls `visit` on each block of up to kQueries queries, with the keys that they see.
  template <class Visit>
  void ForEachTileOfQueries(const Visit& visit) const {
    for (int64_t i = queries.begin; i < queries.end; i += kQueries) {
      const int64_t end = std::min(i + kQueries, queries.end);
      const Range seen{keys.begin, all.causal ? std::min(keys.end, end + diagonal) : keys.end};
      visit(Block{all, sequence, head, {i, end}, seen, diagonal});
    }
  }

  template <class Visit>
  void ForEachTileOfKeys(const Visit& visit) const {
    for (int64_t j = keys.begin; j < keys.end; j += kKeys) {
      visit(Block{all, sequence, head, queries, {j, std::min(j + kKeys, keys.end)}, diagonal});
    }
  }

  // Stores the queries' rows of `array` as [size, queries], with zeros in the lanes after them.
  void Transpose(const float* array, int64_t size, float factor, Rows to) const {
    for (int64_t d = 0; d < size; ++d) std::fill(to[d] + query_count(), to[d] + lanes(), 0.0f);
    const Rows from = OfQueries(array, size);
    CopyTransposed<kQueries>(from.data, from.row, query_count(), size, to.data, factor);
  }
};

// Leaves out the padding at the end of a sequence: keys that are masked for all queries, and in the
// backward pass queries whose gradient is zero. They would only add zeros, as long as no number is
// so large that it could outweigh the mask or overflow.
struct Trim {
  static constexpr float kHuge = 1e15f, kVanishing = -200;  // the exp of which is 0

  Block& block;
  const float *y, *dy;  // or null

  template <int>
  TRACER_INLINE void Run(Range) const {
    const Attention& all = block.all;
    int64_t queries = block.query_count(), keys = block.key_count();
    while (dy && queries && Largest(block.OfQueries(dy, all.value_size)[queries - 1], all.value_size) == 0) {
      --queries;
    }
    const Strided bias = all.bias.data ? block.BiasOfScores() : kZeros;
    const bool is_masked = bias.data && !bias.column && keys && *bias.From(keys - 1, 0).data < kVanishing;
    if (!is_masked && queries == block.query_count()) return;
    const float q = OfQueries(all.q, all.size), k = OfKeys(all.k, all.size);
    const float rest = dy ? OfQueries(y, all.value_size) + OfQueries(dy, all.value_size) : 0;
    if (!(q + k + rest + OfKeys(all.v, all.value_size) < kHuge)) return;
    if (is_masked) {  // every query sees the first key
      const float reach = all.size * std::abs(all.scale) * q * k + std::abs(*bias.data);
      while (*bias.From(keys - 1, 0).data < kVanishing - 4 * reach) --keys;
    }
    block.queries.end = block.queries.begin + queries;
    block.keys.end = block.keys.begin + keys;
  }

  TRACER_INLINE float OfQueries(const float* array, int64_t size) const {
    return Largest(block.OfQueries(array, size).data, size, block.query_count(), block.all.heads * size);
  }
  TRACER_INLINE float OfKeys(const float* array, int64_t size) const {
    return Largest(block.OfKeys(array, size).data, size, block.key_count(), block.all.heads * size);
  }
};

// One vector of a block's queries: which keys they see, and which weights dropout keeps.
template <class Tile>
struct Queries {
  using Floats = typename Tile::Floats;
  using Ints = typename Tile::Ints;
  using Words = typename Tile::Words;

  const Block& block;
  Ints last_key;
  Words places;

  TRACER_INLINE Queries(const Block& block, int64_t first) : block(block) {
    const Attention& all = block.all;
    for (int n = 0; n < Tile::kLanes; ++n) {
      const int64_t row = block.queries.begin + first + n;
      last_key[n] = all.causal ? row + block.diagonal - block.keys.begin : kKeys;
      places[n] = row * all.heads + block.head;
    }
    places = Mix(places ^ all.seed[0]);
  }

  TRACER_INLINE Floats IfVisible(int32_t key, Floats x, float otherwise) const {
    return last_key >= key ? x : Floats{} + otherwise;
  }

  TRACER_INLINE Floats Dropped(int32_t key, Floats x) const {
    const float p = block.all.dropout;
    if (p == 0) return x;
    const Words bits = Mix(places + Mix(block.all.seed[1] ^ Mix<uint32_t>(block.keys.begin + key)));
    const Floats draws = __builtin_convertvector(Ints(bits >> 8), Floats) * 0x1p-24f;
    return draws >= p ? x * (p < 1 ? 1 / (1 - p) : 0.0f) : Floats{};
  }
};

// Turns scores into weights, and brings each query's running maximum and total up to date. What it
// has added up so far is to be multiplied by `shrink`. The range is of queries.
struct Softmax {
  const Block& block;
  Rows scores;
  float *top, *total, *shrink;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    using Vector = Tile<kLanes, 1>;
    using Floats = typename Vector::Floats;
    const int32_t keys = block.key_count();
    for (int64_t i = range.begin; i < range.end; i += kLanes) {
      const Queries<Vector> queries(block, i);
      const auto score = [&](int32_t j) TRACER_INLINE_LAMBDA {
        return queries.IfVisible(j, Load<Floats>(scores[j] + i), -kInfinity);
      };
      Floats higher = Load<Floats>(top + i), sum{};
      for (int32_t j = 0; j < keys; ++j) higher = score(j) > higher ? score(j) : higher;
      for (int32_t j = 0; j < keys; ++j) {
        const Floats weight = Exp<Vector>(score(j) - higher);
        sum += weight;
        Store(scores[j] + i, queries.Dropped(j, weight));
      }
      const Floats factor = Exp<Vector>(Load<Floats>(top + i) - higher);
      Store(total + i, Load<Floats>(total + i) * factor + sum);
      Store(shrink + i, factor);
      Store(top + i, higher);
    }
  }
};

// Turns scores into the weights that were kept, and the weights' gradients into the scores'.
struct SoftmaxGradient {
  const Block& block;
  Rows scores, gradients;
  const float *top, *log_total, *mean;

  template <int kLanes>
  TRACER_INLINE void Run(Range range) const {
    using Vector = Tile<kLanes, 1>;
    using Floats = typename Vector::Floats;
    for (int64_t i = range.begin; i < range.end; i += kLanes) {
      const Queries<Vector> queries(block, i);
      for (int32_t j = 0; j < block.key_count(); ++j) {
        const Floats score = Load<Floats>(scores[j] + i) - Load<Floats>(top + i);
        const Floats weight = Exp<Vector>(score - Load<Floats>(log_total + i));
        const Floats change =
            queries.Dropped(j, Load<Floats>(gradients[j] + i)) - Load<Floats>(mean + i);
        Store(gradients[j] + i, queries.IfVisible(j, weight * change * block.all.scale, 0));
        Store(scores[j] + i, queries.IfVisible(j, queries.Dropped(j, weight), 0));
      }
    }
  }
};

// One thread's memory for a tile.
struct Workspace {
  explicit Workspace(const Attention& all)
      : scratch((2 * kKeys + all.size + all.value_size) * kQueries),
        scores{scratch, kQueries},
        gradients{scores.From(kKeys, 0)},
        q{gradients.From(kKeys, 0)},
        dy{q.From(all.size, 0)} {}

  Scratch scratch;
  Rows scores, gradients, q, dy;  // the last two are transposed
};

void Clear(Rows rows, int64_t count, int64_t size) {
  for (int64_t i = 0; i < count; ++i) std::fill_n(rows[i], size, 0.0f);
}

struct AddBias {
  int64_t queries;
  Strided bias;
  Rows scores;

  template <int kLanes>
  TRACER_INLINE void Run(Range keys) const {
    for (int64_t j = keys.begin; j < keys.end; ++j) {
      float* const row = scores[j];
      if (bias.column) {
        for (int64_t i = 0; i < queries; ++i) row[i] += *bias.From(j, i).data;
      } else if (const float shared = *bias.From(j, 0).data; shared != 0) {
        for (int64_t i = 0; i < queries; ++i) row[i] += shared;
      }
    }
  }
};

void Score(const Block& tile, const Workspace& work) {
  const Attention& all = tile.all;
  Multiply(tile.key_count(), tile.lanes(), all.size, tile.OfKeys(all.k, all.size), work.q, kZeros,
           work.scores);
  if (!all.bias.data) return;
  RunWidest(AddBias{tile.query_count(), tile.BiasOfScores(), work.scores}, {0, tile.key_count()});
}

// `statistics` gets each query's highest score and the log of its total. They stay apart, since a
// bias of -1e9 on every key would swallow the second.
void Attend(Block sequence, const Workspace& work, float* result, float* statistics) {
  RunWidest(Trim{sequence}, {});
  const Attention& all = sequence.all;
  const int64_t width = all.value_size;
  sequence.ForEachTileOfQueries([&](const Block& block) {
    const int64_t count = block.query_count();
    const Rows y = block.OfQueries(result, width), kept = block.OfQueries(statistics, 2);
    if (!block.key_count()) return Clear(y, count, width), Clear(kept, count, 2);
    float top[kQueries], total[kQueries] = {}, shrink[kQueries];
    std::fill_n(top, kQueries, std::numeric_limits<float>::lowest());
    block.Transpose(all.q, all.size, all.scale, work.q);
    block.ForEachTileOfKeys([&](const Block& tile) {
      const bool is_first = tile.keys.begin == block.keys.begin;
      Score(tile, work);
      RunWidest(Softmax{tile, work.scores, top, total, shrink}, {0, count});
      if (!is_first) RunWidest(Scale{width, shrink, y}, {0, count});
      Multiply(count, width, tile.key_count(), Strided(work.scores).Transposed(),
               tile.OfKeys(all.v, width), is_first ? kZeros : y, y);
    });
    for (int64_t i = 0; i < count; ++i) {
      const bool is_blind = total[i] == 0;
      if (is_blind) Clear(y.From(i, 0), 1, width);
      shrink[i] = is_blind ? 0 : 1 / total[i];
      kept[i][0] = top[i];
      kept[i][1] = is_blind ? 0 : std::log(total[i]);
    }
    RunWidest(Scale{width, shrink, y}, {0, count});
  });
}

struct Gradients {
  const float *y, *statistics, *dy;
  float *dq, *dk, *dv;
};

void AttendBackward(Block sequence, const Workspace& work, const Gradients& g) {
  const Attention& all = sequence.all;
  const int64_t size = all.size, width = all.value_size;
  Clear(sequence.OfQueries(g.dq, size), sequence.query_count(), size);
  Clear(sequence.OfKeys(g.dk, size), sequence.key_count(), size);
  Clear(sequence.OfKeys(g.dv, width), sequence.key_count(), width);
  RunWidest(Trim{sequence, g.y, g.dy}, {});
  sequence.ForEachTileOfQueries([&](const Block& block) {
    const int64_t count = block.query_count();
    const Rows y = block.OfQueries(g.y, width), dy = block.OfQueries(g.dy, width);
    const Rows q = block.OfQueries(all.q, size), dq = block.OfQueries(g.dq, size);
    // `mean` is what the softmax's gradient subtracts from each weight's.
    float top[kQueries] = {}, log_total[kQueries] = {}, mean[kQueries] = {};
    for (int64_t i = 0; i < count; ++i) {
      const float* const kept = block.OfQueries(g.statistics, 2)[i];
      top[i] = kept[0], log_total[i] = kept[1];
      mean[i] = std::transform_reduce(y[i], y[i] + width, dy[i], 0.0f);
    }
    block.Transpose(all.q, size, all.scale, work.q);
    block.Transpose(g.dy, width, 1, work.dy);
    block.ForEachTileOfKeys([&](const Block& tile) {
      const int64_t keys = tile.key_count();
      const Rows dk = tile.OfKeys(g.dk, size), dv = tile.OfKeys(g.dv, width);
      Score(tile, work);
      Multiply(keys, tile.lanes(), width, tile.OfKeys(all.v, width), work.dy, kZeros,
               work.gradients);
      const SoftmaxGradient softmax{tile, work.scores, work.gradients, top, log_total, mean};
      RunWidest(softmax, {0, count});
      Multiply(keys, width, count, work.scores, dy, dv, dv);
      Multiply(keys, size, count, work.gradients, q, dk, dk);
      Multiply(count, size, keys, Strided(work.gradients).Transposed(), tile.OfKeys(all.k, size),
               dq, dq);
    });
  });
}

// Calls `visit(block, workspace)` on each head of each sequence. A part has the heads of short
// sequences together, since they share rows, and those of a long one go to different threads.
template <class Visit>
void ForEachHead(ffi::ThreadPool& pool, const Attention& all, const Visit& visit) {
  const auto block = [&](int64_t i, int64_t head) {
    const Range queries{all.q_offsets[i], all.q_offsets[i + 1]};
    const Range keys{all.k_offsets[i], all.k_offsets[i + 1]};
    return Block{all, i, head, queries, keys, keys.begin - queries.begin};
  };
  std::vector<int64_t> scores{0};  // of the heads before each one
  for (int64_t i = 0; i < all.sequences; ++i) {
    const Block first = block(i, 0);
    const int64_t own = first.lanes() * first.key_count() + 1;
    for (int64_t head = 0; head < all.heads; ++head) scores.push_back(scores.back() + own);
  }
  const int64_t products = 4 * scores.back() * (all.size + all.value_size);
  const int64_t parts = PartsFor(pool, products, scores.size() - 1, 8);
  ForEachPart(pool, parts, [&](int64_t part) {
    const Workspace work(all);
    const Range own = Share(scores.back(), part, parts);
    int64_t task = std::lower_bound(scores.begin(), scores.end(), own.begin) - scores.begin();
    for (; scores[task] < own.end; ++task) {
      const Block head = block(task / all.heads, task % all.heads);
      if (head.query_count() || head.key_count()) visit(head, work);
    }
  });
}

}  // namespace
}  // namespace tracer
