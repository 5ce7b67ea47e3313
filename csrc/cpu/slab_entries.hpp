// How a CPU finds the entries of x that a slab's indices name.
#pragma once

#include "prefetch.hpp"
#include "simd.hpp"
#include "tiles.hpp"

namespace sell::cpu {
namespace {

template <class Index>
constexpr Index kAbsent = sizeof(Index) == 2 ? kNoOffset : kNoColumn;

template <class Index>
SELL_INLINE bool has_padding(const Index* slab) {
  return any_in_slab(slab, [](auto indices) { return indices == kAbsent<Index>; });
}

// Returns the address of x[index * stride] or, for padding, of a register of zeros. If the compiler
// saw through this, it would branch.
template <class T, class Index>
SELL_INLINE const T* entry_or_zero(const T* x, Index index, i64 stride = 1) {
  alignas(64) static const T kZeros[Register<T>::kSize] = {};
  const T* origin_of_zeros = opaque(opaque(+kZeros) - kAbsent<Index> * stride);
  return opaque(index == kAbsent<Index> ? origin_of_zeros : x) + index * stride;
}

// Prefetches a slice's indices and, if they are whole columns, x. A load that misses holds up the
// instructions behind it, and a prefetch does not.
class Scout {
 public:
  template <class Value>
  SELL_INLINE Scout(const Piece<Value>& piece, const i32* columns) : habits_(piece.a.habits) {
    if (piece.width && piece.slice.leaders == kAllLanes &&
        is_scattered(columns, piece.slice.height)) {
      end_ = u64(piece.a.indices + piece.a.index_sectors);
    }
  }

  template <class Value>
  SELL_INLINE Scout(const Piece<Value>&, const u16*) {}  // offsets span a part of x that L2 holds

  template <class T, class Index>
  SELL_INLINE void prefetch(const T* x, const Index* slab) const {
    if (habits_.lets_entries_pass) {
      prefetch_ahead<kLanes * sizeof(Index), 2048, kPassing>(slab);
    } else {
      prefetch_ahead<kLanes * sizeof(Index)>(slab);
    }
    if (sizeof(Index) == 2 || habits_.waits_for_x) return;
    if (const Index* later = slab + kLead * kLanes; u64(later + kLanes) <= end_) {
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; ++lane) prefetch_ahead<1, 0, kL2>(x + later[lane]);
    } else {  // later rows tend to read on from where these do
      for (int lane = 0; lane < kLanes; lane += 8) prefetch_ahead<1, 8192, kL2>(x + slab[lane]);
    }
  }

 private:
  static constexpr int kLead = 6;  // in slabs, which may belong to the slices that follow

  // Tells whether most lanes read far from the next one. Those of a tall slice hold different rows,
  // so they are some way apart even where reads are local.
  static SELL_INLINE bool is_scattered(const i32* columns, u32 height) {
    const u32 near = 16 * height;
    int far = 0;
    for (int lane = 0; lane < 16; ++lane) {
      far += u32(columns[lane + 1]) - u32(columns[lane]) + near > 2 * near;
    }
    return far > 12;
  }

  Habits habits_{};
  u64 end_ = 0;  // where the indices end, if the slice is scattered
};

// Copies the entries that `count` indices name.
template <class T, class Index>
SELL_LOOP void collect(const T* x, const Index* indices, i64 count, Scout scout, T* to) {
  using R = Register<T>;
  const Index* end = indices + count;
  for (; end - indices >= kLanes; indices += kLanes, to += kLanes) {
    scout.prefetch(x, indices);
    const auto copy = [&](auto address) {
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; lane += R::kSize) {
        R::gather([&](int i) { return address(indices + lane, i); }).store(to + lane);
      }
    };
    if (has_padding(indices)) {
      copy([&](const Index* some, int i) { return entry_or_zero(x, some[i]); });
    } else {
      copy([&](const Index* some, int i) { return x + index_at(some, i); });
    }
  }
  for (; indices < end; ++indices) *to++ = *entry_or_zero(x, opaque(*indices));
}

// Spreads the entries of a slab's leaders over its lanes.
template <class T>
struct Leaders {
  using R = Register<T>;

  int count;
  int firsts[kLanes / R::kSize];                // each register's first leader
  typename R::Order orders[kLanes / R::kSize];  // its lanes' leaders, counted from there

  SELL_LOOP explicit Leaders(const Slice& slice) : count(slice.index_stride()) {
    for (int i = 0, lane = 0; lane < kLanes; ++i, lane += R::kSize) {
      if (count == kLanes) {
        firsts[i] = lane;
        orders[i] = R::order([](int j) { return j; });
      } else {
        const int first = firsts[i] = slice.index_place(lane);
        orders[i] = R::order([&](int j) { return slice.index_place(lane + j) - first; });
      }
    }
  }

  // Returns the register for the lanes from `lane` on.
  SELL_INLINE R spread(const T* entries, int lane) const {
    return R::load_permuted(entries + firsts[lane / R::kSize], orders[lane / R::kSize]);
  }
};

}  // namespace
}  // namespace sell::cpu
