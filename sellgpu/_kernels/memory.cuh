// Loads that tell the caches what will be used again, and a rein on the compiler's scheduling.
#pragma once

#include "prelude.cuh"

namespace sell {

#ifndef X_L2
#define X_L2 1
#endif
#ifndef X_PF
#define X_PF 0
#endif
#ifndef X_FENCE
#define X_FENCE 1
#endif
#ifndef X_L1
#define X_L1 1
#endif

#ifdef __CUDA_ARCH__

#define SELL_DEFINE_LOAD(name, op, policy)                                                  \
  template <class T>                                                                        \
  SELL_INLINE T name(const T* p) {                                                          \
    if constexpr (sizeof(T) == 16) {                                                        \
      u64 v[2];                                                                             \
      asm volatile(op ".v2.b64 {%0, %1}, [%2]" policy ";" : "=l"(v[0]), "=l"(v[1]) : "l"(p)); \
      return bit_cast<T>(v);                                                                \
    } else if constexpr (sizeof(T) == 8) {                                                  \
      u64 v;                                                                                \
      asm volatile(op ".b64 %0, [%1]" policy ";" : "=l"(v) : "l"(p));                       \
      return bit_cast<T>(v);                                                                \
    } else if constexpr (sizeof(T) == 4) {                                                  \
      u32 v;                                                                                \
      asm volatile(op ".b32 %0, [%1]" policy ";" : "=r"(v) : "l"(p));                       \
      return bit_cast<T>(v);                                                                \
    } else {                                                                                \
      u32 v;                                                                                \
      asm volatile(op ".u16 %0, [%1]" policy ";" : "=r"(v) : "l"(p));                       \
      __builtin_assume(v <= 0xffff);                       \
      return v;                                                                             \
    }                                                                                       \
  }

#if X_L1 == 1
#define XL1 "ld.global.L1::no_allocate"
#elif X_L1 == 2
#define XL1 "ld.global.L1::evict_first"
#else
#define XL1 "ld.global"
#endif
#if X_L2 == 0 || __CUDA_ARCH__ < 800
SELL_DEFINE_LOAD(load_once, XL1, "")
#elif X_L2 == 1
SELL_DEFINE_LOAD(load_once, XL1 ".L2::cache_hint", ", 0x12F0000000000000")
#elif X_L2 == 2
SELL_DEFINE_LOAD(load_once, XL1 ".L2::cache_hint.L2::256B", ", 0x12F0000000000000")
#else
SELL_DEFINE_LOAD(load_once, XL1 ".L2::256B", "")
#endif
SELL_DEFINE_LOAD(load_cold, "ld.global.L1::no_allocate", "")
SELL_DEFINE_LOAD(load_cached, "ld.global", "")

// p + i in one instruction; the compiler would take p apart and spend four.
template <class T>
SELL_INLINE const T* element(const T* p, i32 i) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(p) : "r"(i), "n"(int(sizeof(T))));
  return p;
}

// No load moves across this. The compiler otherwise saves registers by issuing loads late.
SELL_INLINE void issue_loads() {
#if X_FENCE
 __syncwarp();
#endif
}

SELL_INLINE void prefetch(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }
SELL_INLINE void prefetch1(const void* p) { asm volatile("prefetch.global.L1 [%0];" ::"l"(p)); }
#else
template <class T>
SELL_INLINE T load_cached(const T* p) { return *p; }
template <class T>
SELL_INLINE T load_once(const T* p) { return *p; }
template <class T>
SELL_INLINE T load_cold(const T* p) { return *p; }
template <class T>
SELL_INLINE const T* element(const T* p, i32 i) { return p + i; }
SELL_INLINE void issue_loads() {}
SELL_INLINE void prefetch(const void*) {}
SELL_INLINE void prefetch1(const void*) {}
#endif

}  // namespace sell
