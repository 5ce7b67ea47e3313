// A hash table in which a team accumulates one row of a sparse product.
#pragma once

#include "csr/teams.cuh"

namespace sell {

constexpr i32 kNoKey = -1;

template <class T>
struct Term {
  i32 key = kNoKey;
  T value{};
};

// An open-addressing table from columns to sums. Between two rows, every key is kNoKey, and every
// sum and the count are 0.
template <class T>
struct RowTable {
  u32 slots;  // a power of two
  i32* keys;
  u32* taken;  // the slots that hold a key, in the order in which the keys first came
  T* sums;
  u32 count = 0;

  SELL_INLINE bool fits() const { return count <= slots / 4 * 3; }
  SELL_INLINE Term<T> operator[](u32 i) const { return {keys[taken[i]], sums[taken[i]]}; }

  // Returns one of many tables that lie side by side in the same arrays.
  SELL_INLINE RowTable nth(i64 index) const {
    return {slots, keys + index * slots, taken + index * slots, sums + index * slots};
  }

  SELL_INLINE void clear(Team team) {
    for (u32 slot = team.lane; slot < slots; slot += team.size)
      keys[slot] = kNoKey, sums[slot] = T{};
  }

  // All lanes of a warp call this. The keys of a team differ, but any may be kNoKey.
  SELL_INLINE void add([[maybe_unused]] Team team, i32 key, T term) {
    const u32 mask = slots - 1;
    u32 slot = u32(key) * 0x9e3779b1u >> (33 - __ffs(slots));
#ifdef SELL_HOST
    // Whether a key is new cannot be predicted, so only collisions take a branch.
    while (lesser(u32(keys[slot] ^ key), u32(keys[slot] ^ kNoKey))) slot = (slot + 1) & mask;
    taken[count] = slot;
    count += keys[slot] == kNoKey;
    keys[slot] = key, sums[slot] = sums[slot] + term;
#else
    // The product is bound by its instructions, and lanes that parted here would need many more.
    i32 found = key;
    for (bool seeks = key != kNoKey;;) {
      if (seeks) found = atomicCAS(&keys[slot], kNoKey, key);
      seeks = found != key && found != kNoKey;
      if (!any_in_warp(seeks)) break;
      slot = (slot + seeks) & mask;
    }
    if (key != kNoKey) sums[slot] = sums[slot] + term;
    const u32 position = team.append(found != key, count);
    if (found != key) taken[position] = slot;
#endif
  }

  // Empties the table, and copies its entries to the arrays unless those are null.
  SELL_INLINE void move_out(Team team, i32* columns, T* values) {
    sync_gang();
    for (u32 i = team.lane; i < count; i += team.size) {
      const u32 slot = taken[i];
      if (columns) columns[i] = keys[slot], values[i] = sums[slot];
      keys[slot] = kNoKey, sums[slot] = T{};
    }
    count = 0;
  }
};

// A multiple of a row of B, which has `length` terms from `first` on.
template <class T>
struct Multiple {
  T factor;
  i64 first;
  i32 length;
};

constexpr int kSmallestTeam = 4;  // as in _csr/products.py

// Adds the multiples `look_up(k, index_at(k))` for each k below `count` (Gustavson, ACM Trans.
// Math. Softw. 4, 1978), whose terms are `term_at(position)`. The lanes share one multiple at a
// time, so each sum is taken in the order of k. A table that no longer fits gets no more terms,
// but the look-ups go on if it `looks_up_all`.
template <class T, class IndexAt, class LookUp, class TermAt>
SELL_INLINE void add_multiples(Team team, RowTable<T>& table, i32 count, bool looks_up_all,
                               IndexAt index_at, LookUp look_up, TermAt term_at) {
#ifdef SELL_HOST
  for (i32 k = 0; k < count && (looks_up_all || table.fits()); ++k) {
    const auto [factor, first, length] = look_up(k, index_at(k));
    for (i64 f = first; f < first + length && table.fits(); ++f) {
      const Term<T> term = term_at(f);
      table.add(team, term.key, factor * term.value);
    }
  }
#else
  // Few warps fit beside their tables, so each must have many loads under way. The lanes look up a
  // multiple each, and load the terms of several before they add any.
  const auto add = [&](T factor, Term<T> term) {
    table.add(team, table.fits() ? term.key : kNoKey, factor * term.value);
  };
  i32 index = team.lane < count ? index_at(team.lane) : 0;
  for (i32 k = 0; any_in_warp(k < count && (looks_up_all || table.fits())); k += team.size) {
    const i32 own_k = k + team.lane;
    const i32 next_index = own_k < count - team.size ? index_at(own_k + team.size) : 0;
    const Multiple<T> own = own_k < count ? look_up(own_k, index) : Multiple<T>{};
    const bool has_long = any_in_warp(own.length > team.size);
    index = next_index;
#pragma unroll 1
    for (int lane = 0; any_in_warp(lane < lesser(team.size, count - k)); lane += kSmallestTeam) {
      const auto term_of = [&](int i, i32 f) {
        const i64 first = team.from_lane(own.first, lane + i);
        return f < team.from_lane(own.length, lane + i) ? term_at(first + f) : Term<T>{};
      };
      Term<T> terms[kSmallestTeam];
#pragma unroll
      for (int i = 0; i < kSmallestTeam; ++i) terms[i] = term_of(i, team.lane);
#pragma unroll
      for (int i = 0; i < kSmallestTeam; ++i) {
        const T factor = team.from_lane(own.factor, lane + i);
#pragma unroll 1
        for (i32 f = team.lane + team.size; has_long; f += team.size) {
          const Term<T> next = term_of(i, f);
          if (!any_in_warp(f < team.from_lane(own.length, lane + i) && table.fits())) break;
          add(factor, terms[i]), terms[i] = next;
        }
        add(factor, terms[i]);
      }
    }
  }
  sync_gang();
#endif
}

// _csr/products.py has the same numbers. A CPU's table lies on its stack, and a GPU's in shared
// memory, where a larger table belongs to a larger team.
constexpr i64 kSlotsOnStack = 2048, kSlotsPerLane = 16, kLanesPerBlock = 128;

template <class T>
constexpr int kTableBlocks = kIsComplex<T> ? 4 : 7;  // whose tables fit a large multiprocessor

// Returns an address in shared memory. The assembler would compute it again before each use.
template <class T>
SELL_INLINE T* in_register(T* address) {
#ifdef __CUDA_ARCH__
  const u32 offset = from_lane(u32(__cvta_generic_to_shared(address)), place_in_gang());
  return static_cast<T*>(__cvta_shared_to_generic(offset));
#else
  return address;
#endif
}

// Calls work(team, table, job) for each job from 0 to `jobs` - 1; a GPU's idle teams get -1. Each
// team has its own copy of `work`. If `tables.keys` is null, the tables are on the stack or in
// shared memory. Otherwise `tables` holds one for each item on a CPU, and for each warp on a GPU.
template <class T, class Work>
SELL_INLINE void for_each_with_table(i64 items, i64 jobs, RowTable<T> tables, Work work) {
#ifdef SELL_HOST
  for_ranges(items, [&](i64 first, i64 end) {
    i32 keys[kSlotsOnStack];
    u32 taken[kSlotsOnStack];
    T sums[kSlotsOnStack];
    Work local = work;  // which no store can alias
    const auto run = [&](RowTable<T> table) __attribute__((always_inline)) {
      table.clear(Team());
      for (i64 item = first; item < end; ++item) {
        for (i64 job = item; job < jobs; job += items) local(Team(), table, job);
      }
    };
    if (tables.keys) return run(tables.nth(first));
    run({tables.slots, keys, taken, sums});
  });
#else
  constexpr i64 kSlots = kSlotsPerLane * kLanesPerBlock;
  __shared__ i32 keys[kSlots];
  __shared__ u32 taken[kSlots];
  __shared__ T sums[kSlots];
  const int size = int(lesser<i64>(tables.slots / kSlotsPerLane, kLanes));
  const Team team(size);
  const int shift = __ffs(size) - 1;
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 teams = lesser<i64>(items, i64(gridDim.x) * blockDim.x) >> shift;
  if (!any_in_warp(thread < lesser(items, jobs * size))) return;
  // Each kind of memory gets its own copy of this, with the instructions for that kind.
  const auto run = [&](RowTable<T> table) {
    table.clear(team);
    for (i64 job = thread >> shift; any_in_warp(job < jobs); job += teams) {
      work(team, table, job < jobs ? job : -1);
    }
  };
  if (tables.keys) return run(tables.nth(thread >> shift));
  const u32 first = (threadIdx.x >> shift) * tables.slots;
  run({tables.slots, in_register(keys + first), in_register(taken + first),
       in_register(sums + first)});
#endif
}

}  // namespace sell
