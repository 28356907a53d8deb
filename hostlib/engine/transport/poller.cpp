#include "poller.hpp"

#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <system_error>

namespace wiresum {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kWakeup = ~uint64_t{0};
constexpr uint64_t kTimer = kWakeup - 1;

int checked(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "cannot wait for I/O");
  return result;
}

void control(const Descriptor& epoll, int operation, int fd, uint32_t events, uint64_t source) {
  epoll_event event{};
  event.events = events;
  event.data.u64 = source;
  checked(epoll_ctl(epoll.get(), operation, fd, &event));
}

}  // namespace

Poller::Poller(size_t sources)
    : epoll_(checked(epoll_create1(EPOLL_CLOEXEC))),
      standby_(checked(epoll_create1(EPOLL_CLOEXEC))),
      wakeup_(std::make_shared<Descriptor>(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)))),
      timer_(checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK))),
      watched_(sources, {-1, 0, 0}) {
  control(epoll_, EPOLL_CTL_ADD, wakeup_->get(), EPOLLIN, kWakeup);
  control(epoll_, EPOLL_CTL_ADD, timer_.get(), EPOLLIN, kTimer);
  control(standby_, EPOLL_CTL_ADD, epoll_.get(), EPOLLIN, 0);
}

void Poller::watch(size_t source, pollfd interest) {
  static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT);
  const pollfd before = std::exchange(watched_.at(source), interest);
  if (interest.fd < 0) {
    if (before.fd >= 0) control(epoll_, EPOLL_CTL_DEL, before.fd, 0, source);
  } else if (interest.events != before.events) {
    const int operation = before.fd < 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
    control(epoll_, operation, interest.fd, interest.events, source);
  }
}

void Poller::wake_at(Time deadline) {
  if (deadline >= armed_) return;
  armed_ = std::max(deadline, 1ns);  // zero would disarm it
  const itimerspec setting{{}, {armed_ / 1s, (armed_ % 1s).count()}};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

const std::vector<size_t>& Poller::wait(Time timeout, bool spins) {
  std::array<epoll_event, 64> events{};
  const auto limit =
      std::chrono::ceil<std::chrono::milliseconds>(std::clamp<Time>(timeout, 0s, 1s));
  int count = 0;
  const auto poll = [&](int milliseconds) {
    count = epoll_wait(epoll_.get(), events.data(), events.size(), milliseconds);
    return count != 0;
  };
  if (!spins || !spinner_.spin([&] { return poll(0); })) poll(int(limit.count()));
  readable_.clear();
  for (int i = 0; i < count; ++i) {
    const uint64_t source = events[i].data.u64;
    if (source == kWakeup || source == kTimer) {
      eventfd_t times = 0;
      eventfd_read((source == kWakeup ? *wakeup_ : timer_).get(), &times);
      if (source == kTimer) armed_ = kNever;
    } else if ((events[i].events & ~EPOLLOUT) != 0) {
      readable_.push_back(source);
    }
  }
  return readable_;
}

std::function<void()> Poller::waker() const {
  return [weak = std::weak_ptr(wakeup_)] {
    if (const auto wakeup = weak.lock()) eventfd_write(wakeup->get(), 1);
  };
}

void Poller::stand_by() const {
  epoll_event event{};
  epoll_wait(standby_.get(), &event, 1, -1);
}

void Poller::mute(bool muted) const {
  epoll_event event{};
  event.events = muted ? 0 : uint32_t{EPOLLIN};
  epoll_ctl(standby_.get(), EPOLL_CTL_MOD, epoll_.get(), &event);
}

}  // namespace wiresum
