// A hash table in which a team of lanes adds up one sparse row. A CPU's team is one thread.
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

  // Those are the ones in its warp, by Hillis and Steele's scan.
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

// Between two rows, every key is kVacant, and every sum and the count are 0.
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
  SELL_INLINE u32 room() const { return slots / 4 * 3; }

  SELL_INLINE RowTable among_many(i64 index) const {
    return {slots, keys + index * slots, taken + index * slots, sums + index * slots};
  }

  SELL_INLINE void clear(Team team) {
    for (u32 slot = team.lane; slot < slots; slot += team.size)
      keys[slot] = kVacant, sums[slot] = T{};
    if (team.lane == 0) count() = 0;
  }

  // Returns false if the table is now over full, and this lane must add no more.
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
      // Most terms find their key, and a look costs less than an atomic.
      i32 found = static_cast<volatile i32*>(keys)[slot];
      if (found == kVacant) found = atomicCAS(&keys[slot], kVacant, key);
      if (found == key) break;
      if (found != kVacant) continue;
      filled = atomicAdd(&count(), 1u) + 1, taken[filled - 1] = slot;
      break;
    }
#endif
    sums[slot] = sums[slot] + term;
    return filled <= room();
  }

  // Empties the table into the arrays, or into nothing if they are null.
  SELL_INLINE void drain(Team team, i32* columns, T* values) {
    for (u32 place = team.lane, entries = count(); place < entries; place += team.size) {
      const u32 slot = taken[place];
      if (columns) columns[place] = keys[slot], values[place] = sums[slot];
      keys[slot] = kVacant, sums[slot] = T{};
    }
    sync_gang();
    if (team.lane == 0) count() = 0;
  }
};

// _csr/products.py has the same numbers. A CPU's table lies on its stack, and a GPU's in shared
// memory, where a larger table belongs to a larger team.
constexpr i64 kSlotsOnStack = 2048, kSlotsPerLane = 16, kLanesPerBlock = 128;

// Calls work(team, table, job) on each job, where a GPU's idle teams get -1. Each team has
// its own copy of `work`. If `tables` has no
// keys, each team makes its own. Otherwise it is one for each of the `items`, or for each warp.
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
    if (tables.keys) return run(tables.among_many(first));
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
  if (tables.keys) return run(tables.among_many(thread / size));
  run(RowTable<T>{tables.slots, keys, taken, sums}.among_many(threadIdx.x / size));
#endif
}

}  // namespace sell
