// Running a kernel with the widest vectors that the CPU has, and on as many threads as repay it.
// A kernel is a struct with `template <int kLanes> void Run(Range) const`.
#pragma once

#include "parallel.h"
#include "vectors.h"

namespace tracer {
namespace {

namespace ffi = xla::ffi;

// Waking a thread takes about as long as this many multiplications.
constexpr int64_t kWorkPerPart = 1 << 22;

#if defined(__x86_64__) && !defined(TRACER_BASELINE_ONLY)
// The kernel is a copy, so that the compiler knows that no store changes its fields.
template <class Kernel>
__attribute__((target("avx512f,fma"))) void RunWithAvx512(Kernel kernel, Range range) {
  kernel.template Run<16>(range);
}

template <class Kernel>
__attribute__((target("avx2,fma"))) void RunWithFma(Kernel kernel, Range range) {
  kernel.template Run<8>(range);
}

int Lanes() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 4;
  return __builtin_cpu_supports("avx512f") ? 16 : 8;
}

template <class Kernel>
void RunWidest(const Kernel& kernel, Range range) {
  if (Lanes() == 4) return kernel.template Run<4>(range);
  Lanes() == 8 ? RunWithFma(kernel, range) : RunWithAvx512(kernel, range);
}
#else
#ifndef TRACER_LANES  // a test sets it, to run the code for vectors that its CPU lacks
#define TRACER_LANES 4
#endif

int Lanes() { return TRACER_LANES; }

template <class Kernel>
void RunWidest(const Kernel& kernel, Range range) {
  kernel.template Run<TRACER_LANES>(range);
}
#endif

int64_t PartsFor(ffi::ThreadPool& pool, int64_t work, int64_t most, int64_t per_thread = 1) {
  const int64_t threads = pool.num_threads();
  return std::max<int64_t>(std::min({work / kWorkPerPart, most, threads * per_thread}), 1);
}

Range Share(int64_t size, int64_t part, int64_t parts, int64_t unit = 1) {
  const int64_t units = RoundUp(size, unit) / unit;
  return {units * part / parts * unit, std::min(units * (part + 1) / parts * unit, size)};
}

// Runs `kernel` on [0, size), cut at multiples of `unit`.
template <class Kernel>
void Spread(ffi::ThreadPool& pool, const Kernel& kernel, int64_t size, int64_t work,
            int64_t unit = 1, int64_t per_thread = 1) {
  const int64_t parts = PartsFor(pool, work, size / unit, per_thread);
  ForEachPart(pool, parts, [&](int64_t part) { RunWidest(kernel, Share(size, part, parts, unit)); });
}

ffi::Error Mismatch() {
  return ffi::Error::InvalidArgument(
      "tracer_ops: a native kernel got operands that do not fit together. Reinstall jax-tracer.");
}

}  // namespace
}  // namespace tracer
