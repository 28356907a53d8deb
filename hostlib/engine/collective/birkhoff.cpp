#include "birkhoff.hpp"

#include <algorithm>
#include <utility>

#include "bytes.hpp"

namespace wiresum {
namespace {

constexpr size_t kNobody = ~size_t{0};
constexpr size_t kWordBits = 64;

void flip(uint64_t* set, size_t member) {
  set[member / kWordBits] ^= uint64_t{1} << member % kWordBits;
}

size_t lowest(size_t word, uint64_t bits) { return word * kWordBits + __builtin_ctzll(bits); }

}  // namespace

Birkhoff::Birkhoff(TrafficMatrix traffic)
    : traffic_(std::move(traffic)),
      padded_(traffic_),
      words_(ceil_div(traffic_.hosts(), kWordBits)),
      taken_(words_),
      destination_of_(traffic_.hosts(), kNobody),
      source_of_(traffic_.hosts()),
      reached_from_(traffic_.hosts()) {
  add_idle_time();
  set_least(left_);
}

void Birkhoff::add_idle_time() {
  const size_t hosts = padded_.hosts();
  std::vector<uint64_t> sent(hosts);
  std::vector<uint64_t> received(hosts);
  for (size_t source = 0; source < hosts; ++source) {
    traffic_.at(source, source) = padded_.at(source, source) = 0;
    for (size_t destination = 0; destination < hosts; ++destination) {
      sent[source] += traffic_.at(source, destination);
      received[destination] += traffic_.at(source, destination);
    }
  }
  for (size_t host = 0; host < hosts; ++host) left_ = std::max({left_, sent[host], received[host]});

  for (size_t source = 0, destination = 0; source < hosts && destination < hosts;) {
    const uint64_t idle = left_ - std::max(sent[source], received[destination]);
    padded_.at(source, destination) += idle;
    sent[source] += idle;
    received[destination] += idle;
    ++(sent[source] == left_ ? source : destination);
  }
}

void Birkhoff::set_least(uint64_t least) {
  least_ = least;
  eligible_.assign(padded_.hosts() * words_, 0);
  for (size_t source = 0; source < padded_.hosts(); ++source) {
    for (size_t destination = 0; destination < padded_.hosts(); ++destination) {
      if (padded_.at(source, destination) >= least) flip(&eligible_[source * words_], destination);
    }
  }
}

const Stage& Birkhoff::next() {
  const size_t hosts = padded_.hosts();
  for (size_t source = 0; source < hosts; ++source) {
    while (destination_of_[source] == kNobody && !match(source)) set_least(least_ - least_ / 2);
  }
  stage_.length = left_;
  for (size_t source = 0; source < hosts; ++source) {
    stage_.length = std::min(stage_.length, padded_.at(source, destination_of_[source]));
  }
  left_ -= stage_.length;

  stage_.moves.clear();
  for (size_t source = 0; source < hosts; ++source) {
    const size_t destination = destination_of_[source];
    if (const uint64_t amount = std::min(stage_.length, traffic_.at(source, destination))) {
      traffic_.at(source, destination) -= amount;
      stage_.moves.push_back({source, destination, amount});
    }
    padded_.at(source, destination) -= stage_.length;
    if (padded_.at(source, destination) < least_) {
      flip(&eligible_[source * words_], destination);
      flip(taken_.data(), destination);
      destination_of_[source] = kNobody;
    }
  }
  return stage_;
}

// Looks breadth first for an augmenting path: hosts that can each give way to the one before.
bool Birkhoff::match(size_t source) {
  reached_.assign(words_, 0);
  frontier_.assign(1, source);
  for (size_t i = 0; i < frontier_.size(); ++i) {
    const size_t from = frontier_[i];
    for (size_t word = 0; word < words_; ++word) {
      uint64_t fresh = eligible_[from * words_ + word] & ~reached_[word];
      if (const uint64_t vacant = fresh & ~taken_[word]) {
        reached_from_[lowest(word, vacant)] = from;
        augment(lowest(word, vacant));
        return true;
      }
      for (reached_[word] |= fresh; fresh != 0; fresh &= fresh - 1) {
        reached_from_[lowest(word, fresh)] = from;
        frontier_.push_back(source_of_[lowest(word, fresh)]);
      }
    }
  }
  return false;
}

// Back along the path, from the vacant destination at its end.
void Birkhoff::augment(size_t destination) {
  flip(taken_.data(), destination);
  while (destination != kNobody) {
    source_of_[destination] = reached_from_[destination];
    destination = std::exchange(destination_of_[source_of_[destination]], destination);
  }
}

}  // namespace wiresum
