// A hash table in which a team of lanes adds up one sparse row. A CPU's team is one thread.
//
// The teams of a warp run in step, so all lanes of a warp must reach each `any_in_warp`.
#pragma once

#include "core/numbers.cuh"

namespace sell {

#ifdef SELL_HOST
struct Team {
  static constexpr int lane = 0, size = 1;
};

SELL_INLINE bool any_in_warp(bool condition) { return condition; }
SELL_INLINE void sync_warp() {}
SELL_INLINE u32 take_next(u32& counter) { return counter++; }
#else
struct Team {
  int lane, size;
};

SELL_INLINE void sync_warp() { __syncwarp(); }

// This is also a barrier for the warp.
SELL_INLINE bool any_in_warp(bool condition) {
  sync_warp();
  return __ballot_sync(kAllLanes, condition);
}

SELL_INLINE u32 take_next(u32& counter) { return atomicAdd(&counter, 1u); }
#endif

// Between two rows, every key is kVacant, and every sum and the count are 0.
template <class T>
struct RowTable {
  static constexpr i32 kVacant = -1;

  i64 slots;  // a power of two
  i32* keys;
  u32* taken;  // the slots that hold a key, and then their count in the last place
  T* sums;     // null if only the keys matter

  SELL_INLINE i64 room() const { return slots / 4 * 3; }
  SELL_INLINE u32& count() const { return taken[slots - 1]; }

  SELL_INLINE RowTable among_many(i64 index) const {
    return {slots, keys + index * slots, taken + index * slots,
            sums ? sums + index * slots : nullptr};
  }

  SELL_INLINE void clear(Team team) const {
    for (i64 slot = team.lane; slot < slots; slot += team.size) {
      keys[slot] = kVacant;
      if (sums) sums[slot] = T{};
    }
    if (team.lane == 0) count() = 0;
  }

  // Returns the key's slot. A lane that has been told `is_full` must enter no more keys.
  SELL_INLINE u32 enter(i32 key, bool& is_full) const {
    const u32 mask = u32(slots - 1);
    for (u32 slot = u32(u64(u32(key) * 0x9e3779b1u) * slots >> 32);; slot = (slot + 1) & mask) {
#ifdef SELL_HOST
      const i32 found = keys[slot];
      if (found == kVacant) keys[slot] = key;
#else
      const i32 found = atomicCAS(&keys[slot], kVacant, key);
#endif
      if (found == key) return slot;
      if (found == kVacant) {
        const u32 place = take_next(count());
        taken[place] = slot;
        is_full |= place >= room();
        return slot;
      }
    }
  }

  // Calls visit(place, key, slot) on each entry, empties the table, and returns their count.
  template <class Visit>
  SELL_INLINE i64 drain(Team team, Visit visit) const {
    const i64 entries = count();
    for (i64 place = team.lane; place < entries; place += team.size) {
      const u32 slot = taken[place];
      visit(place, keys[slot], slot);
      keys[slot] = kVacant;
      if (sums) sums[slot] = T{};
    }
    sync_warp();
    if (team.lane == 0) count() = 0;
    return entries;
  }
};

// _csr/products.py has the same numbers. A CPU's table lies on its stack, and a GPU's in shared
// memory, where a larger table belongs to a larger team.
constexpr i64 kSlotsOnStack = 2048, kSlotsPerLane = 16, kLanesPerBlock = 128;

// Calls work(team, table, job) on each job, where a GPU's idle teams get -1. If `tables` has no
// keys, each team makes its own. Otherwise it is one for each of the `items`, or for each warp.
template <bool kSums, class T, class Work>
SELL_INLINE void for_each_with_table(i64 items, i64 jobs, RowTable<T> tables, Work work) {
#ifdef SELL_HOST
  for_ranges(items, [&](i64 first, i64 end) {
    i32 keys[kSlotsOnStack];
    u32 taken[kSlotsOnStack];
    T sums[kSums ? kSlotsOnStack : 1];
    const Work local = work;  // which no store can alias
    const auto run = [&](const RowTable<T> table) __attribute__((always_inline)) {
      table.clear({});
      for (i64 item = first; item < end; ++item) {
        for (i64 job = item; job < jobs; job += items) local(Team{}, table, job);
      }
    };
    if (tables.keys) return run(tables.among_many(first));
    run({kSlotsOnStack, keys, taken, kSums ? sums : nullptr});
  });
#else
  constexpr i64 kSlots = kSlotsPerLane * kLanesPerBlock;
  __shared__ i32 keys[kSlots];
  __shared__ u32 taken[kSlots];
  __shared__ T sums[kSums ? kSlots : 1];
  const int size = int(lesser<i64>(tables.slots / kSlotsPerLane, kLanes));
  const Team team{int(threadIdx.x) % size, size};
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 teams = lesser<i64>(items, i64(gridDim.x) * blockDim.x) / size;
  if (thread / kLanes * kLanes >= items) return;
  const RowTable<T> shared{tables.slots, keys, taken, kSums ? sums : nullptr};
  const RowTable<T> table =
      tables.keys ? tables.among_many(thread / size) : shared.among_many(threadIdx.x / size);
  table.clear(team);
  for (i64 job = thread / size; any_in_warp(job < jobs); job += teams) {
    work(team, table, job < jobs ? job : -1);
  }
#endif
}

}  // namespace sell
