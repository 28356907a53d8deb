#include "copy_thread.hpp"

#include "detector.hpp"
#include "pinned_pool.hpp"
#include "spinner.hpp"

namespace wiresum {

StagingMemory CopyThread::allocate(size_t bytes) {
  StagingMemory pinned = PinnedPool::for_staging().take(bytes);
  return pinned ? pinned : StagingMemory(new uint8_t[bytes]);
}

void CopyThread::start(Copy copy) {
  ++copy.device->copies;
  {
    const std::lock_guard lock(mutex_);
    if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
    new_.push_back({std::move(copy), monotonic()});
    has_new_ = true;
  }
  filled_.notify_one();
}

std::optional<std::string> CopyThread::collect(const std::function<void(const Copy&)>& made) {
  if (!has_ended_) return {};
  std::unique_lock lock(mutex_);
  const Jobs ended = std::exchange(ended_, {});
  has_ended_ = false;
  lock.unlock();
  std::optional<std::string> failure;
  for (const Job& job : ended) {
    --job.copy.device->copies;
    job.copy.device->incomplete |= !job.made;
    if (!failure) failure = job.failure;
  }
  for (const Job& job : ended) {
    if (job.made && !failure) made(job.copy);
  }
  return failure;
}

void CopyThread::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  filled_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void CopyThread::serve() {
  Backoff backoff;
  for (;;) {
    bool moved = take_new_jobs();
    erase_where(waiting_, [&](auto /*memory*/, Jobs& jobs) {
      moved |= issue(jobs);
      return jobs.empty();
    });
    erase_where(issued_, [&](auto /*direction*/, Jobs& jobs) {
      moved |= finish(jobs);
      return jobs.empty();
    });
    if (moved) backoff.reset();
    const Time nap = backoff.next_nap();
    if (nap == Time::zero()) continue;
    std::unique_lock lock(mutex_);
    const auto called = [this] { return stopped_ || has_new_; };
    if (!waiting_.empty() || !issued_.empty()) {
      filled_.wait_for(lock, nap, called);
    } else if (filled_.wait(lock, called); stopped_) {
      return;
    }
  }
}

bool CopyThread::take_new_jobs() {
  if (!has_new_) return false;
  const std::lock_guard lock(mutex_);
  for (Job& job : std::exchange(new_, {}))
    waiting_[job.copy.device.get()].push_back(std::move(job));
  has_new_ = false;
  return true;
}

// They are all of one tensor.
bool CopyThread::issue(Jobs& jobs) {
  Job& job = jobs.front();
  const Copy& copy = job.copy;
  const DeviceMemory& memory = *copy.device;
  try {
    if (memory.cancelled) {
      hand_back(jobs);
    } else if (memory.is_ready()) {
      const StreamHandle stream = memory.device().stream_for(copy.direction);
      for (const Run& run : copy.runs) memory.copy(stream, copy.direction, run, copy.staging.get());
      job.end = std::make_unique<Event>(memory.device(), stream);
      issued_[copy.direction].push_back(std::move(job));
      jobs.pop_front();
    } else if (monotonic() - job.started > memory.timeout) {
      throw DeviceError(late_stream(memory.timeout));
    } else {
      return false;
    }
  } catch (const DeviceError& error) {
    jobs.front().failure = error.what();
    hand_back(jobs);
  }
  return true;
}

bool CopyThread::finish(Jobs& jobs) {
  Job& job = jobs.front();
  try {
    job.made = job.end->has_passed();
    if (!job.made) return false;
  } catch (const DeviceError& error) {
    job.failure = error.what();
  }
  hand_back(jobs);
  return true;
}

// The first of them.
void CopyThread::hand_back(Jobs& jobs) {
  std::unique_lock lock(mutex_);
  ended_.push_back(std::move(jobs.front()));
  const bool was_woken = has_ended_.exchange(true);
  lock.unlock();
  jobs.pop_front();
  if (!was_woken) wake_();
}

}  // namespace wiresum
