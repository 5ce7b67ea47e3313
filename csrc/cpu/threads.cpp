// The pool of threads.
//
// OpenMP does not serve here. Between two products a SciPy solver calls BLAS, whose threads spin
// on every core; OpenMP's spin too, and each side then waits out time slices for a thread that the
// other keeps off a core. That made `cg` 16 times slower than on one thread. These workers soon
// sleep when idle, and a caller never waits for one that has not yet taken any work.
#include "threads.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

namespace sell {
namespace {

constexpr int kMostThreads = 256;
constexpr int kCacheLines = 128;  // x86 fetches them in pairs

std::atomic<int> process_limit{0};

// Where workers may run: wherever the caller may, but if possible not on the core that it is on.
// While BLAS spins on the others, Linux would wake a worker there, and the two would take turns.
struct Cores {
  cpu_set_t set{};

  static Cores allowed() {
    Cores cores;
    sched_getaffinity(0, sizeof(set), &cores.set);
    return cores;
  }

  static Cores others() {
    Cores cores = allowed();
    if (CPU_COUNT(&cores.set) > 1) CPU_CLR(sched_getcpu(), &cores.set);
    return cores;
  }

  // Moves `thread` from these cores to the wanted ones.
  void change(pthread_t thread, const Cores& wanted) {
    if (CPU_EQUAL(&set, &wanted.set)) return;
    set = wanted.set;
    pthread_setaffinity_np(thread, sizeof(set), &set);
  }
};

// One loop. Each thread has an equal share, the same in every call, so its cache still holds it.
// It takes that piece by piece, and then helps with the others: a late thread holds nobody up.
class Loop {
 public:
  Loop(long long items, int threads, RangeBody body, const void* context)
      : body_(body), context_(context), threads_(threads) {
    for (int i = 0; i < threads; ++i) {
      shares_[i].next.store(items * i / threads, std::memory_order_relaxed);
      shares_[i].end = items * (i + 1) / threads;
    }
    piece_ = items / (threads * kPiecesPerShare) + 1;
    std::fegetenv(&environment_);
  }

  void work(int seat) {
    for (int i = 0; i < threads_; ++i) {
      Share& share = shares_[(seat + i) % threads_];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const long long first = share.next.fetch_add(piece_, std::memory_order_relaxed);
        if (first < share.end) body_(context_, first, std::min(first + piece_, share.end));
      }
    }
  }

  // If the caller flushes subnormals, all must, or the bits would depend on who did what.
  void help(int seat) {
    std::fesetenv(&environment_);
    work(seat);
  }

 private:
  static constexpr int kPiecesPerShare = 32;

  struct alignas(kCacheLines) Share {
    std::atomic<long long> next;
    long long end;
  };

  RangeBody body_;
  const void* context_;
  int threads_;
  long long piece_;
  std::fenv_t environment_;
  Share shares_[kMostThreads];
};

// Serves one caller at a time, from `offer` to `withdraw`. Its thread starts on the first offer.
class alignas(kCacheLines) Worker {
 public:
  // Does nothing if another caller has the worker.
  void offer(Loop& loop, int seat, const Cores& cores) {
    Loop* nobody = nullptr;
    if (!loop_.compare_exchange_strong(nobody, &loop)) return;
    if (!started_) start(seat);
    if (started_) cores_.change(thread_, cores);
    announce(kOffered);
  }

  void withdraw(const Loop& loop) {
    if (loop_ != &loop) return;
    State untouched = kOffered;
    if (!state_.compare_exchange_strong(untouched, kIdle) && !spin_until(kIdle)) {
      // It may be waiting for a core, and this one is about to be free.
      cores_.change(thread_, Cores::allowed());
      sleep_until(kIdle);
    }
    loop_ = nullptr;
  }

 private:
  enum State { kIdle, kOffered, kWorking };

  void start(int seat) {
    try {
      std::thread thread([this, seat] { serve(seat); });
      thread_ = thread.native_handle();
      pthread_setname_np(thread_, "sellgpu");
      thread.detach();
      started_ = true;
    } catch (const std::system_error&) {  // the system allows no more; fewer will do
    }
  }

  [[noreturn]] void serve(int seat) {
    for (;;) {
      if (!spin_until(kOffered)) sleep_until(kOffered);
      State offered = kOffered;
      if (!state_.compare_exchange_strong(offered, kWorking)) continue;
      loop_.load()->help(seat);
      announce(kIdle);
    }
  }

  // Gives up after about the time that it takes to sleep and be woken.
  bool spin_until(State wanted) const {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::microseconds(20);
    while (state_ != wanted) {
      if (Clock::now() > deadline) return false;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
    return true;
  }

  void sleep_until(State wanted) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, [&] { return state_ == wanted; });
    --sleepers_;
  }

  void announce(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    // After this lock, a sleeper has either seen the state or gone to sleep.
    std::unique_lock lock(mutex_);
    lock.unlock();
    changed_.notify_all();
  }

  std::atomic<Loop*> loop_{nullptr};
  std::atomic<State> state_{kIdle};
  std::atomic<int> sleepers_{0};
  bool started_ = false;
  pthread_t thread_;
  Cores cores_;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// Never destroyed, since their threads never end. A forked child has none of those and starts anew.
Worker* workers = [] {
  pthread_atfork(nullptr, nullptr, [] { workers = new Worker[kMostThreads]; });
  return new Worker[kMostThreads];
}();

}  // namespace

void share_out(long long items, RangeBody body, const void* context) {
  const int limit = process_limit.load(std::memory_order_relaxed);
  const int threads =
      int(std::min<long long>({items, thread_limit, limit ? limit : kMostThreads, kMostThreads}));
  if (threads <= 1) return body(context, 0, items);
  Loop loop(items, threads, body, context);
  const Cores cores = Cores::others();
  for (int seat = 1; seat < threads; ++seat) workers[seat].offer(loop, seat, cores);
  loop.work(0);
  for (int seat = 1; seat < threads; ++seat) workers[seat].withdraw(loop);
}

}  // namespace sell

// For threadpoolctl, which knows a library by its symbols. 0 is no limit.
#pragma GCC visibility push(default)
extern "C" int sellgpu_get_thread_limit() { return sell::process_limit; }
extern "C" void sellgpu_set_thread_limit(int limit) { sell::process_limit = std::max(limit, 0); }
#pragma GCC visibility pop
