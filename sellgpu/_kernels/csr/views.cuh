// Sparse matrices as kernel parameters. Python passes a `Csr` of _csr/arrays.py for any of the
// first three, and an `Unsorted` for the last. csrc/arguments.hpp fills the members in this order.
#pragma once

#include "core/prelude.cuh"

namespace sell {

struct Pattern {
  const i64* indptr;
  const i32* columns;
};

template <class T>
struct Csr {
  const i64* indptr;
  const i32* columns;
  const T* values;
};

// A matrix that the kernel writes.
template <class T>
struct CsrOut {
  i64* indptr;
  i32* columns;
  T* values;
};

// Row i has the entries from begins[i] to ends[i], in any order.
template <class T>
struct Unsorted {
  i64* begins;
  i64* ends;
  i32* columns;
  T* values;
};

}  // namespace sell
