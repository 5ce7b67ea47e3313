// An auction in which rows bid for columns, for linalg/_preconditioners/factorisation/matching.py.
//
// An entry costs the logarithm of its row's largest magnitude over its own. So the costs scale the
// rows, and the prices scale the columns. All are integers, and the highest bid does not depend on
// the order of the bidders.
#pragma once

#include "core/numbers.cuh"
#include "csr/pattern.cuh"

namespace sell {

constexpr i64 kCostPerBit = 16;
constexpr i64 kHighestCost = 1 << 16;   // above the cost of any entry that is not zero
constexpr i64 kLargestRaise = 1 << 12;  // which a row with a single entry makes
constexpr i64 kNoEntry = -1;

// A price and the row that pays it, as one number that sorts by the price.
struct Offer {
  static SELL_INLINE i64 of(i64 price, i64 row) { return price << 32 | (row + 1); }
  static SELL_INLINE i64 price(i64 offer) { return offer >> 32; }
  static SELL_INLINE i32 row(i64 offer) { return i32(u32(offer)) - 1; }
};

// `maxima` start at 0, and get the bits of each row's largest magnitude.
template <class W>
__global__ void find_row_maxima(i64 items, i64 rows, Csr<W> a, i64* maxima) {
  for_each_row_part(items, rows, a.indptr, [&](i64 row, i64 first, i64 end) {
    double largest = 0;
    for (i64 e = first; e < end; ++e) largest = greater(largest, magnitude(a.values[e]));
    keep_greatest(maxima[row], bit_cast<i64>(largest));
  });
}

// A column's first price makes its cheapest entry as good as any other column's.
template <class W>
__global__ void open_auction(i64 items, i64 rows, Csr<W> a, const double* row_maxima, i32* costs,
                             i64* held) {
  for_each_entry(items, rows, a.indptr, [&](i64 row, i64 entry) {
    costs[entry] = kNoEntry;
    if (is_zero(a.values[entry])) return;
    // A double's bits are its logarithm, to within a tenth of a bit.
    const i64 ratio = bit_cast<i64>(row_maxima[row]) - bit_cast<i64>(magnitude(a.values[entry]));
    costs[entry] = i32(ratio / ((1ll << 52) / kCostPerBit));
    keep_greatest(held[a.columns[entry]], Offer::of(kHighestCost - costs[entry], kNothing));
  });
}

// A bidder offers for its best column what that is better than the next, and `step` more. It
// prefers its own, so that a good diagonal stays.
template <class>
__global__ void make_bids(i64 count, const i32* bidders, Pattern a, const i32* costs,
                          const i64* held, i64* bids, i32* wanted, i64 step) {
  for_each(count, [=](i64 i) {
    const i32 row = bidders[i];
    if (row < 0) return;
    i64 best = 1ll << 62, second = best;
    i32 choice = -1;
    for (i64 entry = a.indptr[row]; entry < a.indptr[row + 1]; ++entry) {
      if (costs[entry] == kNoEntry) continue;
      const i32 column = a.columns[entry];
      const i64 total = costs[entry] + Offer::price(held[column]) - (column == row) * kCostPerBit;
      second = lesser(second, greater(best, total));
      if (total < best) best = total, choice = column;
    }
    wanted[i] = choice;
    if (choice < 0) return;
    const i64 price = Offer::price(held[choice]) + lesser(second - best, kLargestRaise) + step;
    keep_greatest(bids[choice], Offer::of(price, row));
  });
}

// A winner gives its place among the bidders to the row that it has outbid, if there is one.
template <class>
__global__ void award_bids(i64 count, i32* bidders, const i32* wanted, const i64* bids, i64* held,
                           u8* still_bids) {
  for_each(count, [=](i64 i) {
    if (bidders[i] >= 0 && wanted[i] >= 0 && Offer::row(bids[wanted[i]]) == bidders[i]) {
      bidders[i] = Offer::row(held[wanted[i]]);
      held[wanted[i]] = bids[wanted[i]];
    }
    still_bids[i] = bidders[i] >= 0;
  });
}

template <class>
__global__ void close_auction(i64 columns, const i64* held, i32* owners, u8* is_free) {
  for_each(columns, [=](i64 column) {
    owners[column] = Offer::row(held[column]);
    is_free[column] = owners[column] < 0;
  });
}

}  // namespace sell
