// Runs one call's schedules, as far as the messages that have arrived allow.
#pragma once

#include <list>

#include "frame.hpp"
#include "stream.hpp"

namespace wiresum {

class Execution {
 public:
  // `stream` is null where no switch aggregates.
  Execution(Call call, uint64_t number, int rank, int size, Mail& mail, Stream* stream)
      : call_(std::move(call)),
        number_(number),
        rank_(rank),
        size_(size),
        mail_(mail),
        stream_(stream) {}

  // Returns whether any step was finished.
  bool advance();

  // Set once the call is over.
  const std::optional<Outcome>& outcome() const { return outcome_; }

 private:
  struct Chunk {
    uint64_t tag = 0;  // counts on through the call's schedules
    size_t first = 0;
    size_t count = 0;
    Bytes scratch;
    size_t step = 0;
    std::vector<std::string> digests;  // those heard so far in the opening round
    std::optional<Segment> segment;
  };

  const Schedule& schedule() const { return call_.schedules[phase_]; }
  bool has_room() const;
  void begin_chunk();

  // Each returns false if it must wait.
  bool run(const Step& step, Chunk& chunk);
  bool chair_opening(const Step& step, Chunk& chunk);
  bool attend_opening(const Step& step, Chunk& chunk);
  bool sum_in_network(Chunk& chunk);

  uint8_t* region(const Step& step, Chunk& chunk) const;
  size_t region_bytes(const Step& step) const {
    return step.count * size_of(schedule().accumulator);
  }
  void send(int peer, Bytes preface, const Step& step, Chunk& chunk);
  void take_in(BodyReader& reader, Combine how, const Step& step, Chunk& chunk) const;

  Call call_;
  uint64_t number_;
  int rank_;
  int size_;
  Mail& mail_;
  Stream* stream_;

  size_t phase_ = 0;
  size_t begun_ = 0;     // chunks of this schedule
  size_t streamed_ = 0;  // elements handed to the stream, which must come in order
  uint64_t next_tag_ = 0;
  std::list<Chunk> chunks_;
  Bytes spare_;
  std::optional<Outcome> outcome_;
};

}  // namespace wiresum
