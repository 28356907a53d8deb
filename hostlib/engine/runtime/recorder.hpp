// Keeps a rank's record of calls, and its trace if it has one. It does nothing until it is opened,
// and only whoever drives the core may use it.
#pragma once

#include "core.hpp"
#include "mapping.hpp"
#include "trace.hpp"

namespace wiresum {

class Recorder final : public PhaseObserver {
 public:
  explicit Recorder(Core& core) : core_(core) {}

  // Takes over the descriptors. `record` begins with a CallRecord. `trace` may be -1.
  void open(int record, int trace, int process);
  void close();

  // The core has just been given a call.
  void begin(uint64_t ticket, const CallSummary& summary, Time now);
  void entered(uint64_t ticket, Phase phase) override;
  void awaited(uint64_t ticket) { awaited_ = ticket; }
  void end(uint64_t ticket, Status status);

  // Looks at the call that is under way, if it is time to. Returns when to be asked again.
  Time look(Time now);

  // At the end of each turn. The files are written here, where no caller waits for a lock.
  void end_turn(Time now);

  // Any thread may ask for the errno that ended the trace.
  int trace_error() const { return trace_error_; }

 private:
  struct OpenCall {
    RecordedCall call;
    uint64_t repairs_before = 0;
    PhaseTimes phases{};
  };
  using OpenCalls = std::map<uint64_t, OpenCall>;

  std::optional<CallProgress> progress_of_current() const;
  void publish_current();

  Core& core_;
  std::optional<Descriptor> file_;  // readers find the record by this
  std::optional<Mapping> mapping_;
  CallRecord* record_ = nullptr;
  std::optional<Trace> trace_;
  std::atomic<int> trace_error_ = 0;

  OpenCalls open_;
  OpenCalls::node_type spare_;  // of the last call, which spares the next an allocation
  uint64_t awaited_ = 0;        // the ticket that a caller last waited for in vain
  std::optional<uint64_t> current_;
  Time next_look_{};
};

}  // namespace wiresum
