// A *team* is the neighbouring lanes of a warp that share a row of a CSR matrix, so that they read
// it together. Its size is a power of two. On a CPU it is one thread.
//
// The teams of a warp run in step: all its lanes must reach each exchange and each `any_in_warp`.
#pragma once

#include "core/gangs.cuh"
#include "core/numbers.cuh"

namespace sell {

#ifdef SELL_HOST
struct Team {
  static constexpr int lane = 0, size = 1;

  SELL_INLINE explicit Team(int = 1) {}

  template <class T>
  SELL_INLINE T from_lane(T value, int) const {
    return value;
  }

  SELL_INLINE u32 append(bool appends, u32& length) const { return (length += appends) - appends; }
};

SELL_INLINE bool any_in_warp(bool condition) { return condition; }
#else
struct Team {
  int lane, size;
  u32 first, members, earlier;  // its first lane in the warp; masks of all, and those before this

  SELL_INLINE explicit Team(int size)
      : lane(place_in_gang() & (size - 1)),
        size(size),
        first(place_in_gang() - lane),
        members(kAllLanes >> (kLanes - size) << first),
        earlier(members & ~(kAllLanes << place_in_gang())) {}

  template <class T>
  SELL_INLINE T from_lane(T value, int other) const {
    return sell::from_lane(value, first + other);
  }

  // Returns the position in a list of this lane's element, if it `appends` one, and lengthens it.
  SELL_INLINE u32 append(bool appends, u32& length) const {
    const u32 votes = __ballot_sync(kAllLanes, appends),
              position = length + __popc(votes & earlier);
    length += __popc(votes & members);
    return position;
  }
};

// This is also a barrier for the warp.
SELL_INLINE bool any_in_warp(bool condition) {
  sync_gang();
  return __ballot_sync(kAllLanes, condition);
}
#endif

SELL_INLINE Team whole_gang() { return Team(kGangThreads); }

// Gives all lanes the combination of their values, for a commutative `combine`.
template <class T, class Combine>
SELL_INLINE T reduce(Team team, T value, Combine combine) {
  for (int mask = 1; mask < team.size; mask *= 2) {
    value = combine(value, team.from_lane(value, team.lane ^ mask));
  }
  return value;
}

template <class T>
SELL_INLINE T sum_over(Team team, T value) {
  return reduce(team, value, [](T a, T b) { return a + b; });
}

template <class T>
SELL_INLINE T greatest_over(Team team, T value) {
  return reduce(team, value, [](T a, T b) { return greater(a, b); });
}

template <class T>
SELL_INLINE T least_over(Team team, T value) {
  return reduce(team, value, [](T a, T b) { return lesser(a, b); });
}

// One lane's view of its team's row. A team beyond the last row has that row with no entries.
struct Row {
  Team team;
  i64 index, begin, end;
  bool leads;  // whether this lane stores the results of a row

  template <class Visit>
  SELL_INLINE void for_own_entries(Visit visit) const {
    for (i64 entry = begin + team.lane; entry < end; entry += team.size) visit(entry);
  }
};

// Calls body(gang) in all lanes, for each gang among `threads`. Unlike `for_each_gang`, it shows
// the compiler that they never part, so that their exchanges need no checks.
template <class Body>
SELL_INLINE void for_each_in_step(i64 threads, Body body) {
#ifdef SELL_HOST
  for_each(threads, body);
#else
  const u32 in_block = blockDim.x / kLanes,
            first = uniform(blockIdx.x * in_block + threadIdx.x / kLanes);
  for (i64 gang = first; gang * kLanes < threads; gang += gridDim.x * in_block) body(gang);
#endif
}

// Calls body(team, job, is_real) for each job, and then finish(body) in each lane of a thread's
// gang. Each thread has its own copy of `body`. `items` is the jobs times the size of a team.
template <class Body, class Finish>
SELL_INLINE void for_each_team(i64 items, [[maybe_unused]] i64 jobs, Body body, Finish finish) {
#ifdef SELL_HOST
  for_ranges(items, [&](i64 first, i64 end) {
    Body local = body;  // which no store can alias
    for (i64 job = first; job < end; ++job) local(Team(), job, true);
    finish(local);
  });
#else
  int shift = 0;
  while (jobs << shift < items) ++shift;
  const Team team(1 << shift);
  for_each_in_step(items, [&](i64 gang) {
    const i64 item = gang * kLanes + place_in_gang();
    body(team, lesser(item >> shift, jobs - 1), item < items);
  });
  finish(body);
#endif
}

template <class Body>
SELL_INLINE void for_each_team(i64 items, i64 jobs, Body body) {
  for_each_team(items, jobs, body, [](const Body&) {});
}

// Calls body(row, mine) for each row, with `mine` as a thread's running result. All lanes of a gang
// end with finish(mine) together. `on_rows` in _csr/arrays.py launches this.
template <class Mine, class Body, class Finish>
SELL_INLINE void fold_rows(i64 items, i64 rows, const i64* begins, const i64* ends, Mine start,
                           Body body, Finish finish) {
  struct Fold {
    const i64 *begins, *ends;
    Body body;
    Mine mine;

    SELL_INLINE void operator()(Team team, i64 row, bool is_real) {
      const i64 end = ends[row];
      body(Row{team, row, is_real ? begins[row] : end, end, is_real && team.lane == 0}, mine);
    }
  };
  for_each_team(items, rows, Fold{begins, ends, body, start},
                [=](const Fold& fold) { finish(fold.mine); });
}

template <class Body>
SELL_INLINE void for_each_row(i64 items, i64 rows, const i64* begins, const i64* ends, Body body) {
  fold_rows(items, rows, begins, ends, 0, [=](const Row& row, int) { body(row); }, [](int) {});
}

template <class Body>
SELL_INLINE void for_each_row(i64 items, i64 rows, const i64* indptr, Body body) {
  for_each_row(items, rows, indptr, indptr + 1, body);
}

}  // namespace sell
