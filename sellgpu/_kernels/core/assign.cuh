// `target[...] = source`, for any strides and types. Both are run-time values, which memory hides.
#pragma once

#include "core/arithmetic.cuh"

namespace sell {

// A type's code is NumPy's letter for its kind, times 256, plus its size.
#define SELL_FOR_EACH_NUMBER(DO) \
  DO('b', u8)                    \
  DO('i', signed char)           \
  DO('i', short)                 \
  DO('i', i32)                   \
  DO('i', i64)                   \
  DO('u', u8)                    \
  DO('u', u16)                   \
  DO('u', u32)                   \
  DO('u', u64)                   \
  DO('f', float32)               \
  DO('f', float64)               \
  DO('c', complex64)             \
  DO('c', complex128)

// Any number, in both the forms that it may be stored from.
struct Number {
  i64 whole;
  complex128 value;
};

template <class Integer>
SELL_INLINE Number as_number(Integer from) {
  return {i64(from), {double(from), 0}};
}
SELL_INLINE Number as_number(float64 from) { return {i64(from), {from, 0}}; }
SELL_INLINE Number as_number(float32 from) {
  float64 wide;
  convert(from, wide);
  return as_number(wide);
}
template <class Real>
SELL_INLINE Number as_number(Complex<Real> from) {
  return {0, {as_number(from.re).value.re, as_number(from.im).value.re}};
}

template <class Integer>
SELL_INLINE void store_number(Number number, Integer& to) {
  to = Integer(number.whole);
}
SELL_INLINE void store_number(Number number, float32& to) { from_scalar(number.value, to); }
SELL_INLINE void store_number(Number number, float64& to) { from_scalar(number.value, to); }
template <class Real>
SELL_INLINE void store_number(Number number, Complex<Real>& to) {
  from_scalar(number.value, to);
}

SELL_INLINE void assign_element(i64 from_type, const char* from, i64 to_type, char* to) {
  Number number{};
#define SELL_LOAD(kind, T)                                                                 \
  case kind * 256 + sizeof(T):                                                             \
    if (from_type == to_type) {                                                            \
      *reinterpret_cast<T*>(to) = *reinterpret_cast<const T*>(from); /* every bit stays */ \
      return;                                                                              \
    }                                                                                      \
    number = as_number(*reinterpret_cast<const T*>(from));                                 \
    break;
#define SELL_STORE(kind, T) \
  case kind * 256 + sizeof(T): return store_number(number, *reinterpret_cast<T*>(to));
  switch (from_type) { SELL_FOR_EACH_NUMBER(SELL_LOAD) }
  switch (to_type) { SELL_FOR_EACH_NUMBER(SELL_STORE) }
#undef SELL_LOAD
#undef SELL_STORE
}

// Both arrays have `columns` elements to a row. Strides are in bytes.
template <class>
__global__ void assign(i64 count, i64 columns, i64 from_type, const char* from, i64 from_row,
                       i64 from_column, i64 to_type, char* to, i64 to_row, i64 to_column) {
  for_each(count, [&](i64 i) {
    const i64 row = columns == count ? 0 : i / columns, column = i - row * columns;
    assign_element(from_type, from + row * from_row + column * from_column, to_type,
                   to + row * to_row + column * to_column);
  });
}

}  // namespace sell
