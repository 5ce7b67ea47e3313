// The instructions that CUDA C++ cannot spell. The tests' SIMT shim has its own version of each.
#pragma once

#include "core/prelude.cuh"

#ifdef __CUDACC__

namespace sell {

#define SELL_DEFINE_LOAD(name, op)                                                  \
  template <class T>                                                                \
  SELL_INLINE T name(const T* p) {                                                  \
    if constexpr (sizeof(T) == 16) {                                                \
      u64 v[2];                                                                     \
      asm volatile(op ".v2.b64 {%0, %1}, [%2];" : "=l"(v[0]), "=l"(v[1]) : "l"(p)); \
      return bit_cast<T>(v);                                                        \
    } else if constexpr (sizeof(T) == 8) {                                          \
      u64 v;                                                                        \
      asm volatile(op ".b64 %0, [%1];" : "=l"(v) : "l"(p));                         \
      return bit_cast<T>(v);                                                        \
    } else if constexpr (sizeof(T) == 4) {                                          \
      u32 v;                                                                        \
      asm volatile(op ".b32 %0, [%1];" : "=r"(v) : "l"(p));                         \
      return bit_cast<T>(v);                                                        \
    } else if constexpr (sizeof(T) == 2) {                                          \
      u32 v;                                                                        \
      asm volatile(op ".u16 %0, [%1];" : "=r"(v) : "l"(p));                         \
      __builtin_assume(v <= 0xffff);                                                \
      return v;                                                                     \
    } else {                                                                        \
      u32 v;                                                                        \
      asm volatile(op ".u8 %0, [%1];" : "=r"(v) : "l"(p));                          \
      __builtin_assume(v <= 0xff);                                                  \
      return v;                                                                     \
    }                                                                               \
  }

// load_once is for the matrix, which is read once per product and must not push x out of L1 or L2.
SELL_DEFINE_LOAD(load_once, "ld.global.L1::no_allocate")
SELL_DEFINE_LOAD(load_cached, "ld.global")

// Reads nothing unless `present`. The compiler would branch around the load.
template <class T>
SELL_INLINE T load_or_zero(const T* p, bool present) {
#define SELL_IF(flag, load) "{.reg .pred p; setp.ne.s32 p, " flag ", 0; @p ld.global" load ";}"
  if constexpr (sizeof(T) == 4) {
    u32 v = 0;
    asm volatile(SELL_IF("%1", ".b32 %0, [%2]") : "+r"(v) : "r"(int(present)), "l"(p));
    return bit_cast<T>(v);
  } else if constexpr (sizeof(T) == 8) {
    u64 v = 0;
    asm volatile(SELL_IF("%1", ".b64 %0, [%2]") : "+l"(v) : "r"(int(present)), "l"(p));
    return bit_cast<T>(v);
  } else {
    u64 v[2] = {};
    asm volatile(SELL_IF("%2", ".v2.b64 {%0, %1}, [%3]")
                 : "+l"(v[0]), "+l"(v[1])
                 : "r"(int(present)), "l"(p));
    return bit_cast<T>(v);
  }
#undef SELL_IF
}

// Starts to bring a sector into L2.
SELL_INLINE void prefetch(const void* p) { asm volatile("prefetch.global.L2 [%0];" : : "l"(p)); }

// This is for results that would push their operands out of L2.
SELL_INLINE void store_once(uint4* p, uint4 value) { __stcs(p, value); }

// Returns p + i. The compiler would take p apart and spend four instructions on it.
template <class T>
SELL_INLINE const T* element(const T* p, i32 i) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(p) : "r"(i), "n"(int(sizeof(T))));
  return p;
}

// Does the same for elements that are `bytes` apart.
template <class T>
SELL_INLINE const T* spaced_element(const T* p, i32 i, i32 bytes) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(p) : "r"(i), "r"(bytes));
  return p;
}

// Hides how a value was made. The compiler would otherwise make it again wherever it is used.
SELL_INLINE u32 opaque(u32 value) {
  asm("" : "+r"(value));
  return value;
}

// No load moves across this. The compiler otherwise saves registers by issuing loads late.
SELL_INLINE void issue_loads() { __syncwarp(); }

// This is an atomicInc that also publishes what was written before it, and sees what others
// published.
SELL_INLINE u32 ordered_increment(u32* counter, u32 wraps_after) {
  u32 before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(wraps_after)
               : "memory");
  return before;
}

SELL_INLINE u32 multiprocessor() {
  u32 id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

// A kernel may be launched while the one before it in the stream still runs. Until it has called
// this, it may read only what never changes.
SELL_INLINE void wait_for_stream() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

SELL_INLINE void* dynamic_shared_memory() {
  extern __shared__ uint4 memory[];
  return memory;
}

}  // namespace sell

#endif
