// The product of a layout in patches with one vector: out = alpha * A x + beta * y.
//
// A block gathers a patch's part of x into shared memory, sums its slices into the inboxes there,
// and then adds up each row's inboxes. Every address has one writer, so there are no atomics.
#pragma once

#include "product/fused_dot.cuh"
#include "sell/patches.cuh"

namespace sell {

// One lane on its way along a slice. It sums its slots, and sends the terms of their mirror images
// to the inboxes.
template <class Value, class T>
struct LaneSum {
  static constexpr u32 kSlabsAtOnce = sizeof(T) == 16 ? 4 : kIsComplex<T> ? 8 : 12;

  Addresses addresses;
  T* shared;
  const u16* words;
  const Value* values;
  const Value* mirrors;  // It is null until the values change, and does not advance.
  u32 slot;
  bool hermitian;
  const Lane* lane;
  T sum;

  template <u32 SLABS>
  SELL_INLINE void add_batch() {
    u32 word[SLABS];
    Value value[SLABS];
    const u16* next_words = element(words, slot);
    const Value* next_values = element(values, slot);
#pragma unroll
    for (u32 k = 0; k < SLABS; ++k) word[k] = load_once(next_words + k * kLanes);
#pragma unroll
    for (u32 k = 0; k < SLABS; ++k) value[k] = load_once(next_values + k * kLanes);
    const u32 row = Lane{load_cached(&lane->bits)}.row();  // Any sooner, it would delay the slots.
    issue_loads();
    const T own_x = shared[row];
#pragma unroll
    for (u32 k = 0; k < SLABS; ++k) {
      multiply_add(value[k], shared[is_pair(word[k]) ? addresses.row_of(word[k]) : word[k]], sum);
      value[k] = mirror_of(value[k], code_of(word[k]), hermitian);
    }
    if (mirrors) {
      const Value* next_mirrors = element(mirrors, slot);
#pragma unroll
      for (u32 k = 0; k < SLABS; ++k) {
        if (code_of(word[k]) == kApart) value[k] = load_once(next_mirrors + k * kLanes);
      }
    }
#pragma unroll
    for (u32 k = 0; k < SLABS; ++k) {
      T term{};
      multiply_add(value[k], own_x, term);
      if (is_pair(word[k])) shared[address_of(word[k])] = term;
    }
    slot += SLABS * kLanes;
  }

  // Each size of batch has code of its own. Slices are narrow, so padding one would double the
  // work.
  template <u32 LEAST, u32 MOST>
  SELL_INLINE void add_batch_of(u32 slabs) {
    if constexpr (LEAST == MOST) {
      add_batch<LEAST>();
    } else if (constexpr u32 kMiddle = (LEAST + MOST) / 2; slabs <= kMiddle) {
      add_batch_of<LEAST, kMiddle>(slabs);
    } else {
      add_batch_of<kMiddle + 1, MOST>(slabs);
    }
  }

  SELL_INLINE T over(i32 width) {
#pragma unroll 1
    for (; width > 0; width -= kSlabsAtOnce) add_batch_of<1, kSlabsAtOnce>(width);
    return sum;
  }
};

// Copies the entries of x that a patch reads into shared memory. It has that many `rows`.
template <class T>
SELL_INLINE void gather_patch(Addresses addresses, Numbering numbers, u32 rows, u32 halo,
                              const T* x, T* shared) {
  constexpr u32 kOwn = 2, kHalo = sizeof(T) == 16 ? 2 : 3;  // entries that a thread loads at once
  const u32 threads = blockDim.y * kLanes;
  if (thread_index() == 0) shared[addresses.zero()] = T{};
#pragma unroll 1
  for (u32 row = thread_index(), i = row; row < addresses.patch_rows || i < halo;
       row += kOwn * threads, i += kHalo * threads) {
    i32 columns[kOwn + kHalo];
    T entries[kOwn + kHalo];
#pragma unroll
    for (u32 k = 0; k < kOwn; ++k) columns[k] = numbers.row(lesser(row + k * threads, rows - 1));
#pragma unroll
    for (u32 k = 0; k < kHalo; ++k) {
      columns[kOwn + k] =
          load_or_zero(element(numbers.halo, i + k * threads), i + k * threads < halo);
    }
#pragma unroll
    for (u32 k = 0; k < kOwn + kHalo; ++k) {
      const bool exists = k < kOwn ? row + k * threads < rows : i + (k - kOwn) * threads < halo;
      entries[k] = load_or_zero(element(x, columns[k]), exists);
    }
#pragma unroll
    for (u32 k = 0; k < kOwn; ++k) {
      if (row + k * threads < addresses.patch_rows) shared[row + k * threads] = entries[k];
    }
#pragma unroll
    for (u32 k = 0; k < kHalo; ++k) {
      if (i + k * threads < halo) shared[addresses.halo(i + k * threads)] = entries[kOwn + k];
    }
  }
}

// Adds up a row's inboxes, in a fixed order.
template <class T>
SELL_INLINE T sum_inboxes(Addresses addresses, u32 row, u32 received, const T* shared) {
  const T* inbox = shared + addresses.inbox(0, row);
  T sum = *inbox;
#pragma unroll 1
  for (i32 left = received; left > 0; left -= 4) {
#pragma unroll
    for (i32 k = 0; k < 4; ++k) {
      inbox -= addresses.patch_rows;
      if (k < left) add(*inbox, sum);
    }
  }
  return sum;
}

// The blocks take the patches in turn. With no `row_numbers`, the vectors and `halo` are in the
// stored order. It does not wait for the kernel before it, so it must not be launched early.
template <class Value, class T>
__global__ void __launch_bounds__(16 * kLanes, 2)
    patch_product(i64 patch_rows, const u32* slab_starts, const Lane* lanes, const u16* words,
                  i64 rows, const i32* row_numbers, const i32* halo, const i64* halo_starts,
                  i64 room, const Value* values, const Changes<Value>* changes, i64 hermitian,
                  Wide<T>* dot_parts, const T* x, const T* y, T* out, complex128 alpha,
                  complex128 beta) {
  const Addresses addresses{u32(patch_rows), u32(room)};
  const Output<T> output{y, out, alpha, beta};
  const u32 warps = blockDim.y, slices = addresses.patch_rows / kLanes;
  T* shared = static_cast<T*>(dynamic_shared_memory());
#pragma unroll 1
  for (u32 patch = blockIdx.x; patch * addresses.patch_rows < u32(rows); patch += gridDim.x) {
    const u32 first = patch * addresses.patch_rows,
              count = lesser(addresses.patch_rows, u32(rows) - first);
    const i64 halo_start = halo_starts[patch];
    const u32 halo_size = u32(halo_starts[patch + 1] - halo_start);
    const Numbering numbers{row_numbers, halo + halo_start, i32(first)};
    // Lane s holds the start of slice s. It arrives while x is gathered.
    const u32 slab_start = slab_starts[patch * slices + lesser<u32>(threadIdx.x, slices)];
    if (thread_index() < slices) prefetch(lanes + first + thread_index() * kLanes);
    const Value* mirrors = load_cached(&changes->mirrors);
    if (patch != blockIdx.x) __syncthreads();
    gather_patch(addresses, numbers, count, halo_size, x, shared);
    __syncthreads();

    // The slices get narrower, so the warps take them back and forth.
#pragma unroll 1
    for (u32 slice = warp_index(); slice < slices; slice = (slice ^ (warps - 1)) + warps) {
      const u32 begin = from_lane(slab_start, slice);
      const u32 width = uniform(from_lane(slab_start, slice + 1) - begin);
      const Lane* lane = lanes + first + slice * kLanes + threadIdx.x;
      const u32 slot = begin * kLanes + threadIdx.x;
      LaneSum<Value, T> sum{addresses, shared,          words, values, mirrors,
                            slot,      bool(hermitian), lane,  {}};
      const T total = sum.over(width);
      shared[addresses.inbox(0, lane->row())] = total;
    }
    __syncthreads();

#pragma unroll 1
    for (u32 slice = warp_index(); slice < slices; slice += warps) {
      const u32 row = slice * kLanes + threadIdx.x;
      const i32 number = numbers.row(lesser(row, count - 1));
      const T sum = sum_inboxes(addresses, row, lanes[first + row].received(), shared);
      if (row < count) output.store(number, sum);
      if (!dot_parts) continue;
      Wide<T> part{};
      add_dot(shared[row], sum, part);
      FusedDot<T>{x, dot_parts}.put(patch * slices + slice, part);
    }
  }
}

}  // namespace sell
