// Adding up the rows of a sparse gradient that have the same id.
#pragma once

#include "vectors.h"

namespace tracer {

// Writes the distinct ids below `size` to `unique`, in the order of their first use, and gives each
// id's place there, or -1. The rest of `unique` gets distinct numbers from `size` on.
inline std::vector<int32_t> NumberIds(const int32_t* ids, int64_t count, int32_t size, int32_t* unique) {
  int bits = 1;
  while (int64_t{1} << bits < 2 * count) ++bits;
  std::vector<int32_t> slots(size_t{1} << bits, -1), places(count, -1);
  int32_t found = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (ids[i] < 0 || ids[i] >= size) continue;
    size_t slot = ids[i] * 0x9E3779B97F4A7C15u >> (64 - bits);  // Fibonacci hashing
    while (slots[slot] >= 0 && unique[slots[slot]] != ids[i]) slot = (slot + 1) & (slots.size() - 1);
    if (slots[slot] < 0) unique[slots[slot] = found++] = ids[i];
    places[i] = slots[slot];
  }
  for (int64_t i = found; i < count; ++i) unique[i] = size + i;
  return places;
}

// Adds each row to its place, for a range of the places.
struct AddRows {
  const int32_t* places;
  int64_t count, width;
  const float* rows;
  float* sums;

  template <int>
  TRACER_INLINE void Run(Range range) const {
    int64_t next = range.begin;  // places are first used in order
    for (int64_t i = 0; i < count; ++i) {
      if (places[i] < range.begin || places[i] >= range.end) continue;
      const float* __restrict const from = rows + i * width;
      float* __restrict const to = sums + places[i] * width;
      const bool is_first = places[i] == next;
      for (int64_t j = 0; j < width; ++j) to[j] = is_first ? from[j] : to[j] + from[j];
      next += is_first;
    }
    std::fill(sums + next * width, sums + range.end * width, 0.0f);
  }
};

}  // namespace tracer
