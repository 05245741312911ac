// A queue that any number of threads fill and empty.
#ifndef PS_INTERNAL_THREADSAFE_QUEUE_H_
#define PS_INTERNAL_THREADSAFE_QUEUE_H_

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "ps/base.h"

namespace ps {
inline namespace rs {

template <typename T>
class ThreadsafeQueue {
 public:
  void Push(T value) {
    const std::lock_guard<std::mutex> lock(mutex_);
    items_.push_back(std::move(value));
    // Under the lock, since whoever takes the item may then destroy the queue.
    filled_.notify_one();
  }

  /// Takes the oldest item, and sleeps until there is one.
  void WaitAndPop(T* value) {
    std::unique_lock<std::mutex> lock(mutex_);
    while (items_.empty()) filled_.wait(lock);
    *value = std::move(items_.front());
    items_.pop_front();
  }

  int Size() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    return static_cast<int>(items_.size());
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<T> items_;
};

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_THREADSAFE_QUEUE_H_
