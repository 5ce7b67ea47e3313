// for_each on CPU threads.
//
// OpenMP does not serve here. Between two products a SciPy solver calls BLAS, whose threads spin
// on every core; OpenMP's spin too, and each side then waits out time slices for a thread that the
// other keeps off a core. That made `cg` 16 times slower than on one thread. These workers sleep
// when idle, and a caller never waits for one that has not yet taken any work.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#define SELL_HOST

namespace sell {

class Workers {
 public:
  // Never destroyed, since its threads never end. A forked child has none of them and starts anew.
  static Workers& shared() {
    static Workers* instance = [] {
      pthread_atfork(nullptr, nullptr, [] { instance = new Workers; });
      return new Workers;
    }();
    return *instance;
  }

  // Runs `work` on this thread, and on up to `helpers` more if they wake before it returns.
  void run(int helpers, const std::function<void()>& work) {
    Job job{work, helpers};
    std::unique_lock lock(mutex_);
    hire(helpers);
    open_.push_back(&job);
    lock.unlock();
    for (int i = 0; i < helpers; ++i) posted_.notify_one();
    work();
    lock.lock();
    close(job);
    lock.unlock();
    while (job.running.load(std::memory_order_acquire)) std::this_thread::yield();
  }

 private:
  struct Job {
    const std::function<void()>& work;
    int places;
    std::atomic<int> running{0};
  };

  void close(Job& job) { open_.erase(std::remove(open_.begin(), open_.end(), &job), open_.end()); }

  void hire(int wanted) {
    try {
      for (; hired_ < wanted; ++hired_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {  // the system allows no more; fewer will do
    }
  }

  [[noreturn]] void serve() {
    for (;;) {
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] { return !open_.empty(); });
      Job& job = *open_.front();
      ++job.running;
      if (--job.places == 0) close(job);
      lock.unlock();
      job.work();
      job.running.fetch_sub(1, std::memory_order_release);
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Job*> open_;
  int hired_ = 0;
};

// How many threads this thread's next for_each may use, itself included.
inline thread_local int thread_limit = 1;

template <class Body>
void for_each(long long items, Body body) {
  constexpr int kPiecesPerThread = 8;  // so that a late or slow thread holds nobody up
  const long long piece = thread_limit == 1 ? items : items / (thread_limit * kPiecesPerThread) + 1;
  std::atomic<long long> next{0};
  const auto work = [&] {
    for (long long first; (first = next.fetch_add(piece)) < items;) {
      for (long long i = first, end = std::min(first + piece, items); i < end; ++i) body(i);
    }
  };
  piece < items ? Workers::shared().run(thread_limit - 1, work) : work();
}

}  // namespace sell
