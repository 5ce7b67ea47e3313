// Sums tiles. It is compiled for each instruction set, which SELL_SIMD names, so all that it
// defines must be inlined or local.
#include "host.hpp"
// The kernel files need host.hpp.
#include "listing.hpp"
#include "lane_sums.hpp"
#include "row_sums.hpp"
#include "tiles.hpp"

namespace sell::cpu {
namespace {

// Calls visit(piece) on each piece that starts in tiles [first_tile, end_tile).
template <class Value, class Visit>
SELL_INLINE void for_each_piece(const Matrix<Value>& a, i64 first_tile, i64 end_tile, Visit visit) {
  const i64 from = first_tile * kTileSlabs, to = end_tile * kTileSlabs;
  for (const Slice *slice = a.first_slice(first_tile), *last = a.first_slice(end_tile);
       slice <= last; ++slice) {
    prefetch_ahead<1, 1024>(slice);
    const i64 start = slice->start, width = slice->width;
    i64 k = start < from ? ceil_div(from - start, kTileSlabs) * kTileSlabs : 0;
    for (; (k < width || k == 0) && start + k < to; k += kTileSlabs) {
      visit(Piece<Value>{a, *slice, k, lesser<i64>(width - k, kTileSlabs)});
    }
  }
}

// Adds up the lanes that share a row, which leaves the rows' sums in the first `height`.
template <int HALF = kLanes / 2, class Sum>
SELL_INLINE void fold_lanes(Sum* lanes, int height) {
  if (height > HALF) return;
  for (int lane = 0; lane < HALF; ++lane) add(lanes[lane + HALF], lanes[lane]);
  if constexpr (HALF > 1) fold_lanes<HALF / 2>(lanes, height);
}

// Does what DenseOutput::result does, for a whole register. load_y() is called only if there is a
// y.
template <class T, class Load>
SELL_INLINE Register<T> scaled(const DenseOutput<T>& output, Register<T> sum, Load load_y) {
  Register<T> result{};
  T alpha, beta;
  from_scalar(output.alpha, alpha);
  from_scalar(output.beta, beta);
  if (output.y.data) multiply_add(beta, load_y(), result);
  multiply_add(alpha, sum, result);
  return result;
}

// sum_of(r) is the sum of the slice's row r over this piece.
template <class Value, class T, class Sum>
SELL_INLINE void store_rows(const Task<Value, T>& task, const Piece<Value>& piece, i64 vector,
                            Sum sum_of) {
  const Slice slice = piece.slice;
  if (slice.width > kTileSlabs) {
    T* carry = task.carry(slice, piece.first / kTileSlabs, vector);
    for (int r = 0; r < slice.height; ++r) carry[r] = sum_of(r);
    return;
  }
  for (int r = 0; r < slice.height; ++r) {
    const i32 row = slice.row_at(task.a.row_list, r);
    if (row != kNoRow) task.output.store(row, vector, sum_of(r));
  }
}

// Multiplies by one vector, whose entries must be contiguous. Whole slices of 32 rows are finished
// in registers.
template <class Value, class T>
SELL_LOOP void sum_by_lanes(const Task<Value, T> task, i64 first, i64 end, i64 vector) {
  using R = Register<T>;
  const DenseOutput<T>& output = task.output;
  const bool contiguous =
      output.out.row_stride == 1 && (!output.y.data || output.y.row_stride == 1);
  const T* x = task.x.at(0, vector);
  const T* y = output.y.data ? output.y.at(0, vector) : nullptr;
  T* out = output.out.at(0, vector);
  Front<T> front{x, out, task.a.diagonal()};
  for_each_piece(task.a, first, end, [&](const Piece<Value>& piece) {
    const Slice& slice = piece.slice;
    auto sums = LaneSums<T>::of(piece, x);
    T lanes[kLanes];
    const bool is_whole = contiguous && slice.height == kLanes && slice.width <= kTileSlabs;
    if (const i64 row = slice.row; is_whole && !slice.listed) {
      front.follow(row);
      sums.each([&](R sum, int lane) {
        scaled(output, sum, [&] { return R::load(y + row + lane); }).store(out + row + lane);
      });
    } else if (const i32* rows = task.a.row_list + row; is_whole && !has_padding(rows)) {
      front.follow(rows[0]);
      prefetch_ahead<kLanes * sizeof(i32), 1024>(rows);
      sums.each([&](R sum, int lane) {
        const auto load_y = [&] { return R::gather([&](int i) { return y + rows[lane + i]; }); };
        scaled(output, sum, load_y).store(lanes + lane);
      });
#pragma GCC unroll 32
      for (int r = 0; r < kLanes; ++r) out[rows[r]] = lanes[r];
    } else {
      sums.each([&](R sum, int lane) { sum.store(lanes + lane); });
      fold_lanes(lanes, slice.height);
      store_rows(task, piece, vector, [&](int r) { return lanes[r]; });
    }
  });
}

// Multiplies by a block of vectors, whose rows must be contiguous.
template <class Value, class T>
SELL_LOOP void sum_by_rows(const Task<Value, T> task, i64 first, i64 end) {
  using R = Register<T>;
  const DenseOutput<T>& output = task.output;
  const bool contiguous =
      output.out.column_stride == 1 && (!output.y.data || output.y.column_stride == 1);
  for_each_piece(task.a, first, end, [&](const Piece<Value>& piece) {
    const Slice slice = piece.slice;
    for (i64 vector = 0; vector < task.count; vector += R::kSize) {
      const int count = int(lesser<i64>(R::kSize, task.count - vector));
      const u32 present = (1u << count) - 1;
      R lanes[kLanes];
      RowSums<T>{task.x.at(0, vector), task.x.row_stride, present, lanes}.sum(piece);
      fold_lanes(lanes, slice.height);
      if (contiguous && slice.width <= kTileSlabs) {
        for (int r = 0; r < slice.height; ++r) {
          const i32 row = slice.row_at(task.a.row_list, r);
          if (row == kNoRow) continue;
          if (const i64 later = row + kWidestWindow; slice.listed && later < task.a.diagonal()) {
            prefetch_ahead<1, 0, kL2>(task.x.at(later, vector));  // as a Front does
            prefetch_ahead<1, 0, kL2>(output.out.at(later, vector));
          }
          const auto load_y = [&] { return R::load_where(present, output.y.at(row, vector)); };
          scaled(output, lanes[r], load_y).store_where(present, output.out.at(row, vector));
        }
      } else {
        for (int i = 0; i < count; ++i) {
          store_rows(task, piece, vector + i, [&](int r) { return lanes[r].at(i); });
        }
      }
    }
  });
}

}  // namespace

template <class Simd, class Value, class T>
void sum_tiles(const Task<Value, T>& task, i64 first, i64 end) {
  if (task.x.row_stride != 1) return sum_by_rows(task, first, end);
  // A tile stays in cache from one vector to the next.
  const i64 step = task.count == 1 ? end - first : 1;
  for (i64 tile = first; tile < end; tile += step) {
    for (i64 vector = 0; vector < task.count; ++vector) {
      sum_by_lanes(task, tile, tile + step, vector);
    }
  }
}

#define SELL_INSTANTIATE(Value, T) \
  template void sum_tiles<SELL_SIMD>(const Task<Value, T>&, i64, i64);
SELL_FOR_EACH_PRODUCT(SELL_INSTANTIATE)

}  // namespace sell::cpu
