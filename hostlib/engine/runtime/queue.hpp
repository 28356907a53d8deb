// Steps that run in order on a thread of their own, as kernels do in a GPU's stream.
//
// A Start gives persistent requests to the engine and goes on at once; a Wait blocks until they
// have ended, and drives the engine meanwhile. So a loop of starts, waits and kernels needs neither
// the interpreter nor a change of thread. The first step that fails drops all that follow it, so no
// kernel ever sees a buffer that a failed call left behind.
#pragma once

#include "engine.hpp"

namespace wiresum {

struct Mirror;

// A matched request. One queue at a time uses it.
struct Request {
  Call call;
  std::optional<uint64_t> ticket;        // from its start until a queue has waited for it
  std::optional<Threshold> ready;        // of that start
  std::shared_ptr<const Mirror> mirror;  // of a tensor on a GPU
};

using Requests = std::vector<std::shared_ptr<Request>>;

class Queue {
 public:
  struct Start {
    Requests requests;
    std::optional<Threshold> ready;
  };
  struct Wait {
    Requests requests;
  };
  struct Compute {
    int (*kernel)(void*);
    void* argument;
  };
  struct Add {
    std::shared_ptr<Trigger> trigger;
    uint64_t amount;
  };
  // Waits until what the queue has sent is delivered, and asks whether its ready sends found their
  // receives started.
  struct Confirm {};

  // The rest is for a StreamQueue, which describes it.
  struct Handoff {
    alignas(64) std::atomic<uint64_t> reached = 0;
    alignas(64) std::atomic<uint64_t> released = 0;
  };
  struct AwaitStream {
    uint64_t reached;
  };
  struct ReleaseStream {
    uint64_t released;
  };
  struct Move {
    StagingMemory from;
    StagingMemory to;
    size_t bytes;
  };
  struct Fail {
    std::string why;
  };

  using Step = std::variant<Start, Wait, Compute, Add, Threshold, Confirm, AwaitStream,
                            ReleaseStream, Move, Fail>;

  // The engine must outlive the last step. The thread holds the queue until `stop`.
  static std::shared_ptr<Queue> launch(Engine& engine);
  explicit Queue(Engine& engine) : engine_(engine) {}

  // Before its first step. A stream cannot drop its kernels, so from then on a failure releases the
  // stream for good, and ends the communicator: no later call may take their results for right.
  void follow(std::shared_ptr<Handoff> handoff) { handoff_ = std::move(handoff); }

  // After a failure steps are dropped, until that has been cleared.
  void enqueue(Step step);
  bool wait_idle(Time timeout);
  std::optional<Outcome> failure();
  void clear_failure();

  // Whether it has neither steps nor a failure.
  bool is_clear();
  bool is_own_thread() const { return std::this_thread::get_id() == thread_; }

  // Drops the steps, and ends the thread once a kernel that runs has returned.
  void stop();

 private:
  void run();

  // Each throws if it fails.
  void perform(Start& start);
  void perform(const Wait& wait);
  void perform(const Compute& compute);
  static void perform(const Add& add);
  void perform(const Threshold& threshold);
  void perform(const Confirm& confirm);
  void perform(const AwaitStream& await);
  void perform(const ReleaseStream& release);
  static void perform(const Move& move);
  void perform(const Fail& fail);
  Outcome for_other_calls(const Outcome& failure) const;
  void open_for_good();
  Outcome outcome_of(uint64_t ticket);
  void require_running() const;

  Engine& engine_;
  std::optional<Engine::Takeover> takeover_;  // from a start or wait until a step of another kind
  std::set<std::shared_ptr<Request>> unconfirmed_;
  uint64_t computed_ = 0;
  std::shared_ptr<Handoff> handoff_;
  Backoff backoff_;
  std::thread::id thread_;

  std::mutex mutex_;  // for all below
  std::condition_variable filled_;
  std::condition_variable emptied_;
  std::deque<Step> steps_;  // the first is under way
  bool unflushed_ = false;  // it has been given a Wait since its last Confirm
  std::optional<Outcome> failure_;
  std::atomic<bool> stopped_ = false;
};

}  // namespace wiresum
