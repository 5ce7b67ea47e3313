// A hash table that accumulates one row of a sparse product. A *team* is the lanes of a warp that
// share a table. On a CPU it is one thread.
//
// The teams of a warp run in step, so all lanes of a warp must reach each `any_in_warp`.
#pragma once

#include "core/gangs.cuh"
#include "core/numbers.cuh"

namespace sell {

#ifdef SELL_HOST
struct Team {
  static constexpr int lane = 0, size = 1;

  template <class T>
  SELL_INLINE T from_lane(T value, int) const {
    return value;
  }

  SELL_INLINE i64 sum_over_earlier_teams(i64) const { return 0; }
};

SELL_INLINE bool any_in_warp(bool condition) { return condition; }
#else
struct Team {
  int lane, size;

  template <class T>
  SELL_INLINE T from_lane(T value, int other) const {
    return sell::from_lane(value, threadIdx.x % kLanes - lane + other);
  }

  // An exclusive prefix sum over the teams of the warp, by Hillis and Steele's scan.
  SELL_INLINE i64 sum_over_earlier_teams(i64 own) const {
    i64 sum = own;
    for (int distance = size; distance < kLanes; distance *= 2) {
      const i64 earlier = sell::from_lane(sum, (place_in_gang() - distance) & (kLanes - 1));
      if (place_in_gang() >= distance) sum += earlier;
    }
    return sum - own;
  }
};

// This is also a barrier for the warp.
SELL_INLINE bool any_in_warp(bool condition) {
  sync_gang();
  return __ballot_sync(kAllLanes, condition);
}
#endif

// An open-addressing table from columns to sums. Between two rows, every key is kVacant, and every
// sum and the count are 0.
template <class T>
struct RowTable {
  static constexpr i32 kVacant = -1;

  u32 slots;  // a power of two
  i32* keys;
  u32* taken;  // the slots that hold a key
  T* sums;

#ifdef SELL_HOST
  u32 own_count = 0;
  SELL_INLINE u32& count() { return own_count; }
#else
  SELL_INLINE u32& count() { return taken[slots - 1]; }
#endif
  SELL_INLINE u32 capacity() const { return slots / 4 * 3; }

  // Returns one of many tables that lie side by side in the same arrays.
  SELL_INLINE RowTable nth(i64 index) const {
    return {slots, keys + index * slots, taken + index * slots, sums + index * slots};
  }

  SELL_INLINE void clear(Team team) {
    for (u32 slot = team.lane; slot < slots; slot += team.size)
      keys[slot] = kVacant, sums[slot] = T{};
    if (team.lane == 0) count() = 0;
  }

  // Returns false if the table is now over its capacity, and this lane must add no more.
  SELL_INLINE bool add(i32 key, T term) {
    const u32 mask = slots - 1;
    u32 slot = u32(u64(u32(key) * 0x9e3779b1u) * slots >> 32);
    u32 filled = 0;
#ifdef SELL_HOST
    // Whether a key is new cannot be predicted, so only collisions take a branch.
    while (lesser(u32(keys[slot] ^ key), u32(keys[slot] ^ kVacant))) slot = (slot + 1) & mask;
    taken[count()] = slot;
    filled = count() += keys[slot] == kVacant;
    keys[slot] = key;
#else
    for (;; slot = (slot + 1) & mask) {
      // Most terms find their key, and a load costs less than an atomic operation.
      i32 found = static_cast<volatile i32*>(keys)[slot];
      if (found == kVacant) found = atomicCAS(&keys[slot], kVacant, key);
      if (found == key) break;
      if (found != kVacant) continue;
      filled = atomicAdd(&count(), 1u) + 1, taken[filled - 1] = slot;
      break;
    }
#endif
    sums[slot] = sums[slot] + term;
    return filled <= capacity();
  }

  // Empties the table, and copies its entries to the arrays unless those are null.
  SELL_INLINE void move_out(Team team, i32* columns, T* values) {
    for (u32 i = team.lane, entries = count(); i < entries; i += team.size) {
      const u32 slot = taken[i];
      if (columns) columns[i] = keys[slot], values[i] = sums[slot];
      keys[slot] = kVacant, sums[slot] = T{};
    }
    sync_gang();
    if (team.lane == 0) count() = 0;
  }
};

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
    run({kSlotsOnStack, keys, taken, sums});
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
  if (thread / kLanes * kLanes >= items) return;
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
