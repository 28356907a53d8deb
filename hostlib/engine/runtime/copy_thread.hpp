// Makes a core's copies to and from GPUs, on a thread that starts with the first.
//
// CUDA's driver can hold a caller up for as long as another thread waits for the device, and the
// engine must go on meanwhile. So only this thread calls it. It *polls* the callers' streams and
// its own: a stream that waited for another would hold up the copies of calls that are ready.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <optional>
#include <thread>

#include "device_memory.hpp"

namespace wiresum {

class CopyThread : public Copier {
 public:
  // `wake` is called whenever there is something to collect.
  explicit CopyThread(std::function<void()> wake) : wake_(std::move(wake)) {}
  ~CopyThread() override { stop(); }

  // Whoever drives the core calls these.
  StagingMemory allocate(size_t bytes) override;
  void start(Copy copy) override;

  // Takes the copies that have ended, and gives each that was made to `made`. Returns why one has
  // failed, if one has.
  std::optional<std::string> collect(const std::function<void(const Copy&)>& made);

  // Once every copy has been collected.
  void stop();

 private:
  struct Job {
    Copy copy;
    Time started;
    std::unique_ptr<Event> end = nullptr;  // once it is in a stream
    bool made = false;
    std::optional<std::string> failure = std::nullopt;
  };
  using Jobs = std::deque<Job>;

  void serve();

  // Each returns whether it got anywhere.
  bool take_new_jobs();
  bool issue(Jobs& jobs);
  bool finish(Jobs& jobs);
  void hand_back(Jobs& jobs);

  std::function<void()> wake_;

  // The thread's own.
  std::map<const DeviceMemory*, Jobs> waiting_;  // for their callers' streams
  std::map<Direction, Jobs> issued_;

  std::mutex mutex_;  // for all below
  std::condition_variable filled_;
  Jobs new_;
  Jobs ended_;
  std::atomic<bool> has_new_ = false;
  std::atomic<bool> has_ended_ = false;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace wiresum
