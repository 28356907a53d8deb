// One rank's timeline, in the JSON array form of the Trace Event Format, which Perfetto opens.
//
// Python begins the array. Every write here ends it, and the next one overwrites that *tail*. So
// the file is whole whenever the process is killed. The tail also has the call that is under way.
//
// Describing a call takes a good part of the time of the shortest ones. So in a flood of those,
// most are only counted, and one slice stands for many.
#pragma once

#include <optional>

#include "call_record.hpp"
#include "descriptor.hpp"
#include "outbox.hpp"

namespace wiresum {

// When a call entered each phase. Zero for one that it has not.
using PhaseTimes = std::array<Time, kPhases>;

// Allows a burst of something, and then one in each interval.
class RateLimit {
 public:
  RateLimit(int burst, Time interval) : credit_(burst * interval), interval_(interval) {}

  bool allows(Time now) {
    if (now < next_) return false;
    next_ = std::max(next_, now - credit_) + interval_;
    return true;
  }

 private:
  Time credit_;
  Time interval_;
  Time next_ = Time::min();
};

class Trace {
 public:
  // Takes the descriptor over, and goes on from its position. `process` numbers the rank's track.
  Trace(int file, int process);

  void add_call(const RecordedCall& call, const PhaseTimes& phases);

  // Marks the moment if the counters show that packets were asked for or sent again.
  void add_repairs(const Counters& counters);

  // Writes what has been added, unless writes have been too frequent.
  void write_if_cheap(Time now);

  // Writes it in any case. Until the next write, the file also shows `unfinished`, if it is given.
  void write(const RecordedCall* unfinished = nullptr, const PhaseTimes& phases = {});

  bool is_behind() const { return !unwritten_.empty() || flood_.calls > 0; }

  // The errno of the write that ended the trace, or zero.
  int error() const { return error_; }

 private:
  // The short calls that have been counted since the last write.
  struct Flood {
    uint64_t calls = 0;
    uint64_t bytes = 0;
    Time from{};
    Time to{};
  };

  void count(const RecordedCall& call, Time start);
  void append_flood();
  size_t lane_for(Time began) const;
  void append_call(const RecordedCall& call, const PhaseTimes& phases, size_t lane);
  void begin_event(std::string_view name, std::string_view type, size_t lane, Time at);
  void begin_slice(std::string_view name, size_t lane, Time from, Time to);
  void append_field(std::string_view opening, uint64_t number);
  void append_plain(std::string_view text);
  uint64_t microseconds(Time time) const;

  Descriptor file_;
  std::string process_;  // the field that every event has
  Time epoch_;           // what turns the monotonic clock into the time of day
  off_t tail_at_;
  off_t size_ = tail_at_;
  std::string unwritten_;
  std::vector<Time> lanes_;  // calls that overlap lie in different ones; each is free from then on
  Counters counted_;
  Flood flood_;
  RateLimit short_calls_;
  RateLimit writes_;
  int error_ = 0;
};

}  // namespace wiresum
