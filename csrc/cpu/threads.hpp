// Loops on CPU threads.
#pragma once

namespace sell {

// How many threads this thread's loops may use, itself included.
inline thread_local int thread_limit = 1;

using RangeBody = void (*)(const void* context, long long first, long long end);

// Calls `body` on ranges that cover [0, items) once. Where they are cut depends on the threads.
void share_out(long long items, RangeBody body, const void* context);

template <class Body>
void for_ranges(long long items, const Body& body) {
  const RangeBody call = [](const void* context, long long first, long long end) {
    (*static_cast<const Body*>(context))(first, end);
  };
  share_out(items, call, &body);
}

template <class Body>
void for_each(long long items, Body body) {
  for_ranges(items, [&](long long first, long long end) {
    const Body local = body;  // which no store can alias, if it captures by value
    for (long long i = first; i < end; ++i) local(i);
  });
}

}  // namespace sell
