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
    u32 slot = u32(u64(u32(key) * 0x9e3779b1u) * slots >> 32);
#ifdef SELL_HOST
    // Whether a key is new cannot be predicted, so only collisions take a branch.
    while (lesser(u32(keys[slot] ^ key), u32(keys[slot] ^ kNoKey))) slot = (slot + 1) & mask;
    taken[count] = slot;
    count += keys[slot] == kNoKey;
    keys[slot] = key, sums[slot] = sums[slot] + term;
#else
    i32 found = key;
    if (key != kNoKey) {
      for (;; slot = (slot + 1) & mask) {
        // Most terms find their key, and a load costs less than an atomic operation.
        found = static_cast<volatile i32*>(keys)[slot];
        if (found == kNoKey) found = atomicCAS(&keys[slot], kNoKey, key);
        if (found == key || found == kNoKey) break;
      }
      sums[slot] = sums[slot] + term;
    }
    const u32 position = append_position(team, found != key, count);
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

// Adds the multiples `look_up(k, index_at(k))` for k from `begin` to `end` (Gustavson, ACM Trans.
// Math. Softw. 4, 1978), whose terms are `term_at(position)`. The lanes share one multiple at a
// time, so each sum is taken in the order of k. A table that no longer fits gets no more terms,
// but the look-ups go on if it `looks_up_all`.
template <class T, class IndexAt, class LookUp, class TermAt>
SELL_INLINE void add_multiples(Team team, RowTable<T>& table, i64 begin, i64 end, bool looks_up_all,
                               IndexAt index_at, LookUp look_up, TermAt term_at) {
#ifdef SELL_HOST
  for (i64 k = begin; k < end && (looks_up_all || table.fits()); ++k) {
    const auto [factor, first, length] = look_up(k, index_at(k));
    for (i64 f = first; f < first + length && table.fits(); ++f) {
      const Term<T> term = term_at(f);
      table.add(team, term.key, factor * term.value);
    }
  }
#else
  // Few warps fit beside their tables, so each must have many loads under way. The lanes look up a
  // multiple each, and load the terms of several before they add any.
  i32 index = begin + team.lane < end ? index_at(begin + team.lane) : 0;
  for (i64 k = begin; any_in_warp(k < end && (looks_up_all || table.fits())); k += team.size) {
    const i64 own_k = k + team.lane;
    const i32 next_index = own_k + team.size < end ? index_at(own_k + team.size) : 0;
    const Multiple<T> own = own_k < end ? look_up(own_k, index) : Multiple<T>{};
    index = next_index;
    for (int lane = 0; lane < team.size && any_in_warp(k + lane < end); lane += kSmallestTeam) {
      i64 firsts[kSmallestTeam];
      i32 lengths[kSmallestTeam];
      Term<T> terms[kSmallestTeam];
#pragma unroll
      for (int i = 0; i < kSmallestTeam; ++i) {
        firsts[i] = team.from_lane(own.first, lane + i);
        lengths[i] = team.from_lane(own.length, lane + i);
        if (team.lane < lengths[i]) terms[i] = term_at(firsts[i] + team.lane);
      }
#pragma unroll
      for (int i = 0; i < kSmallestTeam; ++i) {
        const T factor = team.from_lane(own.factor, lane + i);
#pragma unroll 1
        for (i32 f = team.lane; any_in_warp(f < lengths[i] && table.fits());) {
          const Term<T> term = terms[i];
          f += team.size;
          terms[i] = f < lengths[i] ? term_at(firsts[i] + f) : Term<T>{};
          table.add(team, table.fits() ? term.key : kNoKey, factor * term.value);
        }
      }
    }
  }
  sync_gang();
#endif
}

// _csr/products.py has the same numbers. A CPU's table lies on its stack, and a GPU's in shared
// memory, where a larger table belongs to a larger team.
constexpr i64 kSlotsOnStack = 2048, kSlotsPerLane = 16, kLanesPerBlock = 128;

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
      table.clear({});
      for (i64 item = first; item < end; ++item) {
        for (i64 job = item; job < jobs; job += items) local(Team{}, table, job);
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
  const Team team{int(threadIdx.x) % size, size};
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 teams = lesser<i64>(items, i64(gridDim.x) * blockDim.x) / size;
  if (thread / kLanes * kLanes >= lesser(items, jobs * size)) return;
  // Each kind of memory gets its own copy of this, with the instructions for that kind.
  const auto run = [&](RowTable<T> table) {
    table.clear(team);
    for (i64 job = thread / size; any_in_warp(job < jobs); job += teams) {
      work(team, table, job < jobs ? job : -1);
    }
  };
  if (tables.keys) return run(tables.nth(thread / size));
  run(RowTable<T>{tables.slots, keys, taken, sums}.nth(threadIdx.x / size));
#endif
}

}  // namespace sell
