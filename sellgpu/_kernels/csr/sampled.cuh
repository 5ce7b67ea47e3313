// The sampled dense-dense product (SDDMM): left @ right.H at the entries of a pattern. It is the
// gradient with respect to a matrix's values.
//
// Neighbouring lanes read neighbouring packets of one row, so that a row of 32 floats is a single
// request. Such a group takes four entries at a time, so that four loads are in flight.
// Per entry it moves 8 bytes of indices and the result, and gathers a row of `right`.
#pragma once

#include "core/dense.cuh"
#ifndef SELL_HOST
#include "core/collectives.cuh"
#endif

namespace sell {

constexpr int kEntriesPerGroup = 4;

template <class T>
struct alignas(16) Samples {
  T of[kEntriesPerGroup];
};

// sum += a * conj(b)
template <class Real>
SELL_INLINE void add_conjugate_product(Real a, Real b, Real& sum) {
  multiply_add(a, b, sum);
}

template <class Real>
SELL_INLINE void add_conjugate_product(Complex<Real> a, Complex<Real> b, Complex<Real>& sum) {
  multiply_add(a, Complex<Real>{b.re, negated(b.im)}, sum);
}

// Adds this lane's part of each entry. A row is `width` parts of COUNT numbers each.
template <int COUNT, class T>
SELL_INLINE void add_samples(const Samples<i32>& rows, const Samples<i32>& columns, const T* left,
                             const T* right, i64 width, int lane, int lanes, Samples<T>& sums) {
  struct alignas(COUNT * sizeof(T)) Part {
    T of[COUNT];
  };
  Part parts[kEntriesPerGroup] = {};  // A CPU keeps each in a vector register.
#pragma unroll 1
  for (i64 part = lane; part < width; part += lanes) {
    for (int k = 0; k < kEntriesPerGroup; ++k) {
      const Part a = reinterpret_cast<const Part*>(left)[rows.of[k] * width + part];
      const Part b = reinterpret_cast<const Part*>(right)[columns.of[k] * width + part];
#ifdef SELL_HOST
#pragma GCC unroll 1  // GCC makes one instruction of this loop, but not of its unrolled form.
#endif
      for (int i = 0; i < COUNT; ++i) add_conjugate_product(a.of[i], b.of[i], parts[k].of[i]);
    }
  }
  for (int k = 0; k < kEntriesPerGroup; ++k) {
    sums.of[k] = parts[k].of[0];
    for (int i = 1; i < COUNT; ++i) add(parts[k].of[i], sums.of[k]);
  }
}

// `left` and `right` are in C order, with rows of `width` packets or else of `width` numbers. The
// items are whole warps, in groups of 2^`lane_bits` lanes. A CPU has groups of one. The indices are
// padded with zeros to whole groups, and `out` is not.
template <class T>
__global__ void sample_product(i64 items, i64 entries, i64 lane_bits, i64 in_packets, i64 width,
                               const i32* rows, const i32* columns, const T* left, const T* right,
                               T* out) {
  for_each(items, [=](i64 item) {
    const int lanes = 1 << lane_bits, lane = int(item) & (lanes - 1);
    const i64 first = (item >> lane_bits) * kEntriesPerGroup;
    Samples<T> sums{};
    if (first < entries) {
      const auto i = *reinterpret_cast<const Samples<i32>*>(rows + first);
      const auto j = *reinterpret_cast<const Samples<i32>*>(columns + first);
      if (in_packets) {
        add_samples<Packet<T>::kCount>(i, j, left, right, width, lane, lanes, sums);
      } else {
        add_samples<1>(i, j, left, right, width, lane, lanes, sums);
      }
    }
#ifndef SELL_HOST
#pragma unroll 1
    for (int mask = 1; mask < lanes; mask *= 2) {
      for (T& sum : sums.of) add(from_lane_xor(sum, mask), sum);
    }
#endif
    if (lane) return;
    if (first + kEntriesPerGroup <= entries) {
      *reinterpret_cast<Samples<T>*>(out + first) = sums;
    } else {
      for (int k = 0; k < kEntriesPerGroup; ++k) {
        if (first + k < entries) out[first + k] = sums.of[k];
      }
    }
  });
}

}  // namespace sell
