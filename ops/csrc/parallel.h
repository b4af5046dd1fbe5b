// Running a kernel on XLA's threads, into a result that may be freshly mapped.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace tracer {

// Calls `work(part)` for every part. The caller works too, and waits only for parts that another
// thread has begun, so a busy pool cannot make it hang.
template <class Work>
void ForEachPart(xla::ffi::ThreadPool& pool, int64_t parts, const Work& work) {
  struct Progress {
    std::atomic<int64_t> begun{0}, done{0};
  };
  const auto progress = std::make_shared<Progress>();
  const auto drain = [progress, parts, &work] {
    for (int64_t part; (part = progress->begun++) < parts; ++progress->done) work(part);
  };
  const int64_t threads = std::min<int64_t>(pool.num_threads(), parts);
  for (int64_t i = 1; i < threads; ++i) pool.Schedule([drain] { drain(); });
  drain();
  while (progress->done < parts) std::this_thread::yield();
}

// A large buffer is freshly mapped, and faulting it in by small pages takes most of the time.
// The hint reaches past the buffer, since XLA's temporaries lie side by side in one mapping.
inline void PreferHugePages([[maybe_unused]] const void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20, kReach = 8 * kPage;
  if (bytes < kPage / 2) return;
  const uintptr_t first = reinterpret_cast<uintptr_t>(data) / kPage * kPage - kReach;
  madvise(reinterpret_cast<void*>(first), bytes / kPage * kPage + 2 * kReach, MADV_HUGEPAGE);
#endif
}

}  // namespace tracer
