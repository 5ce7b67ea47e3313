// A matrix whose values belong to their columns, such as a random walk's, is a pattern of ones
// times a diagonal. A product scales x by that diagonal first, and then reads no values.
#pragma once

#include "core/dense.cuh"
#include "core/findings.cuh"
#include "sell/value_bits.cuh"

namespace sell {

// Each column gets the value of one of its entries. If it matters which, the next kernel finds out.
template <class Value>
__global__ void take_column_values(i64 entries, const i32* columns, const Value* data,
                                   Value* column_values) {
  for_each(entries, [&](i64 entry) { column_values[columns[entry]] = data[entry]; });
}

// Finds an entry that differs from its column's value, and then one that differs from the first.
template <class Value>
__global__ void check_column_values(i64 entries, const i32* columns, const Value* data,
                                    const Value* column_values, i64* found) {
  for_each(entries, [&](i64 entry) {
    if (!same_bits(data[entry], column_values[columns[entry]])) keep_least(found[0], entry);
    if (!same_bits(data[entry], data[0])) keep_least(found[1], entry);
  });
}

// An item is one element of `count` vectors. `scaled` has them row by row.
template <class Value, class T>
__global__ void scale_by_column_values(i64 items, i64 count, const Value* column_values, T* scaled,
                                       const T* x, i64 x_row, i64 x_column) {
  const Dense<const T> from{x, x_row, x_column};
  for_each(items, [&](i64 item) {
    const i64 row = count == 1 ? item : item / count;
    T product{};
    multiply_add(column_values[row], *from.at(row, item - row * count), product);
    scaled[item] = product;
  });
}

}  // namespace sell
