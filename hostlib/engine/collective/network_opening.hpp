// The opening round in the network, for a call in which every rank is one of a job's hosts.
//
// The call's first block is the maximum of the digests, each followed by its complement. A byte and
// its complement can both be the greatest only if all are alike. So a rank that gets its own block
// back knows that all have made the same call, and otherwise every rank knows that they have not.
#pragma once

#include "context.hpp"
#include "stream.hpp"

namespace wiresum {

class NetworkOpening {
 public:
  static bool suits(const Collective& call, const Context& context, const Stream& stream) {
    return stream.hosts() == context.size && !call.matched && !context.arena &&
           call.digest.size() <= kWordBytes / 2;
  }

  NetworkOpening(const std::string& digest, int leader, Stream& stream)
      : own_(word_of(digest)),
        greatest_(own_),
        tensor_(greatest_, Dtype::kUint8),
        segment_(Segment::maximum({&tensor_, 0, kWordBytes}, leader, stream.words())) {
    stream.add(segment_);
  }
  NetworkOpening(const NetworkOpening&) = delete;
  NetworkOpening& operator=(const NetworkOpening&) = delete;
  ~NetworkOpening() = default;

  bool agrees() const { return segment_.finished() && greatest_ == own_; }
  bool disagrees() const { return greatest_ != own_; }

 private:
  static Bytes word_of(const std::string& digest) {
    Bytes word(digest.begin(), digest.end());
    word.resize(kWordBytes);
    for (size_t i = 0; i < kWordBytes / 2; ++i) word[kWordBytes / 2 + i] = ~word[i];
    return word;
  }

  Bytes own_;
  Bytes greatest_;
  Tensor tensor_;
  Segment segment_;
};

}  // namespace wiresum
