// for_each on CPU threads. A kernel is called by every thread of one OpenMP team.
#pragma once

#define SELL_HOST

namespace sell {

template <class Body>
inline void for_each(long long items, Body body) {
#pragma omp for schedule(static) nowait
  for (long long i = 0; i < items; ++i) body(i);
}

}  // namespace sell
