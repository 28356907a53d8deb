// Waits for descriptors and for a deadline, in a way that two threads can take turns at.
#pragma once

#include <poll.h>
#include <sys/epoll.h>

#include <functional>
#include <memory>

#include "descriptor.hpp"
#include "spinner.hpp"

namespace wiresum {

// One thread at a time calls `watch`, `wake_at` and `wait`. Any thread may call the rest.
class Poller {
 public:
  explicit Poller(size_t sources);

  // A descriptor must be replaced by -1 before it is closed.
  void watch(size_t source, pollfd interest);

  // It may also wake earlier.
  void wake_at(Time deadline);

  // The sources that can be read, once anything is ready or `timeout` is over.
  const std::vector<size_t>& wait(Time timeout, bool spins = false);

  // A function that ends the current or next `wait`, and is harmless once this is gone.
  std::function<void()> waker() const;

  // Returns when `wait` would. While muted it does not, and its thread is not even woken.
  void stand_by() const;
  void mute(bool muted) const;

 private:
  Descriptor epoll_;
  Descriptor standby_;  // an epoll that holds the other
  std::shared_ptr<const Descriptor> wakeup_;
  Descriptor timer_;
  Time armed_ = kNever;
  Spinner spinner_;
  std::vector<pollfd> watched_;
  std::vector<size_t> readable_;
};

}  // namespace wiresum
