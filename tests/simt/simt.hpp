// Runs CUDA device code on a CPU: one fiber per thread, switching at barriers and warp exchanges.
//
// Blocks run one after another, and both blocks and warps in shuffled order. A warp runs until it
// meets a block barrier, so code that lacks one reads what the others have not yet written.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline struct Coordinates {
  unsigned x, y;
} threadIdx, blockIdx, blockDim, gridDim;

namespace simt {

enum class Wait { kNothing, kWarp, kBlock, kExited };

// Where a fiber goes on. swapcontext makes a system call, so it only starts one, except under
// AddressSanitizer, which must see each change of stack.
struct Context {
  ucontext_t start;
  void* registers[5];
  bool can_jump = false;
};

[[gnu::noinline]] inline void jump(Context& to) { __builtin_longjmp(to.registers, 1); }

[[gnu::noinline]] inline void switch_context(Context& from, Context& to) {
#ifndef __SANITIZE_ADDRESS__
  if (__builtin_setjmp(from.registers)) return;
  from.can_jump = true;
  if (to.can_jump) jump(to);
#endif
  swapcontext(&from.start, &to.start);
}

struct Fiber {
  static constexpr std::size_t kStack = 1 << 16;
  Context context;
  std::unique_ptr<char[]> stack{new char[kStack]};
  bool is_between_kernels = false;
  Wait wait;
  unsigned long long offered, published;  // `published` is what the others read after a wait
};

inline Fiber fibers[1024];
inline Context scheduler;
inline std::function<void()> kernel;
inline std::mt19937 random;

inline unsigned thread() { return threadIdx.y * blockDim.x + threadIdx.x; }

inline void wait_for(Wait scope, unsigned long long offered) {
  Fiber& fiber = fibers[thread()];
  fiber.wait = scope;
  fiber.offered = offered;
  fiber.is_between_kernels = scope == Wait::kExited;
  switch_context(fiber.context, scheduler);
}

// Lets threads [first, first + count) go on if they all wait at `scope`.
inline bool release(unsigned first, unsigned count, Wait scope) {
  const auto waits = [&](const Fiber& fiber) { return fiber.wait == scope; };
  if (!std::all_of(fibers + first, fibers + first + count, waits)) return false;
  for (unsigned t = first; t < first + count; ++t) {
    fibers[t].wait = Wait::kNothing;
    fibers[t].published = fibers[t].offered;
  }
  return true;
}

inline std::vector<unsigned> shuffled(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

inline int block_vote;
inline std::vector<uint4> dynamic_shared;

inline void run_block(unsigned threads) {
  for (unsigned t = 0; t < threads; ++t) {
    Fiber& fiber = fibers[t];
    fiber.wait = Wait::kNothing;
    if (fiber.is_between_kernels) continue;
    getcontext(&fiber.context.start);
    fiber.context.start.uc_stack = {fiber.stack.get(), 0, Fiber::kStack};
    fiber.context.can_jump = false;
    const auto run_kernels = [] {
      for (;;) kernel(), wait_for(Wait::kExited, 0);
    };
    makecontext(&fiber.context.start, run_kernels, 0);
  }
  do {
    for (const unsigned warp : shuffled(threads / 32)) {
      do {
        for (unsigned t = warp * 32; t < warp * 32 + 32; ++t) {
          threadIdx = {t % blockDim.x, t / blockDim.x};
          if (fibers[t].wait == Wait::kNothing) switch_context(scheduler, fibers[t].context);
        }
      } while (release(warp * 32, 32, Wait::kWarp));
    }
    block_vote = std::any_of(fibers, fibers + threads, [](Fiber& f) { return f.offered; });
  } while (release(0, threads, Wait::kBlock));
  if (!release(0, threads, Wait::kExited)) throw std::runtime_error("threads miss a barrier");
}

inline void launch(unsigned blocks, unsigned x, unsigned y, unsigned shared_bytes,
                   std::function<void()> body) {
  if (blocks == 0 || x * y % 32 || x * y > std::size(fibers)) {
    throw std::runtime_error("invalid launch configuration");
  }
  kernel = std::move(body);
  gridDim = {blocks, 1};
  blockDim = {x, y};
  for (const unsigned block : shuffled(blocks)) {
    blockIdx = {block, 0};
    dynamic_shared = std::vector<uint4>((shared_bytes + 15) / 16, uint4{~1u, ~1u, ~1u, ~1u});
    run_block(x * y);
  }
}

inline unsigned long long from_lane(unsigned lane) {
  return fibers[thread() / 32 * 32 + lane].published;
}

}  // namespace simt

inline int __syncthreads_or(int condition) {
  simt::wait_for(simt::Wait::kBlock, condition);
  return simt::block_vote;
}

inline void __syncthreads() { __syncthreads_or(0); }

template <class T>
T __shfl_sync(unsigned, T value, unsigned lane) {
  unsigned long long bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  simt::wait_for(simt::Wait::kWarp, bits);
  bits = simt::from_lane(lane);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, unsigned mask) {
  return __shfl_sync(lanes, value, simt::thread() % 32 ^ mask);
}

inline unsigned __ballot_sync(unsigned, bool condition) {
  simt::wait_for(simt::Wait::kWarp, condition);
  unsigned votes = 0;
  for (unsigned lane = 0; lane < 32; ++lane) votes |= unsigned(simt::from_lane(lane)) << lane;
  return votes;
}

inline unsigned atomicInc(unsigned* counter, unsigned limit) {
  return std::exchange(*counter, *counter >= limit ? 0 : *counter + 1);
}

inline unsigned atomicAdd(unsigned* counter, unsigned term) {
  return std::exchange(*counter, *counter + term);
}

template <class T>
T atomicCAS(T* p, T expected, T desired) {
  return std::exchange(*p, *p == expected ? desired : *p);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = low | static_cast<unsigned long long>(high) << 32;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline void __syncwarp() { simt::wait_for(simt::Wait::kWarp, 0); }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline int __ffs(unsigned bits) { return __builtin_ffs(int(bits)); }

// hardware.cuh.
namespace sell {

inline constexpr auto load_cached = [](const auto* p) { return *p; };
inline constexpr auto load_once = load_cached;
template <class T>
T load_or_zero(const T* p, bool present) {
  return present ? *p : T{};
}
inline constexpr auto element = [](const auto* p, int i) { return p + i; };
inline constexpr auto spaced_element = [](const auto* p, long long i, int bytes) {
  return decltype(p)(reinterpret_cast<const char*>(p) + i * bytes);
};
inline constexpr auto ordered_increment = atomicInc;
inline void store_once(uint4* p, uint4 value) { *p = value; }
inline void prefetch(const void*) {}
inline unsigned opaque(unsigned value) { return value; }
inline void issue_loads() {}
inline void wait_for_stream() {}
inline unsigned multiprocessor() { return blockIdx.x / 3 * blockIdx.x; }  // unevenly used
inline void* dynamic_shared_memory() { return simt::dynamic_shared.data(); }

}  // namespace sell
