#include "stream.hpp"

#include <utility>

namespace wiresum {
namespace {

// Blocks that may be sent tentatively. It is within the least horizon, and more than the first
// maxima of a call usually take.
constexpr uint64_t kMostTentative = 256;

// A brief wait is a round trip and the time for so many repairs from every host. A question that
// was needless then costs at most an eighth of the wait.
constexpr int kBriefResends = 8;

// The repairs that a leader asks for at once fill a quarter of the usual queue of 64 jumbo frames.
constexpr size_t kMostRequestedWords = 16 * kMaxWords;

}  // namespace

Stream::Stream(Job job, Outbox& outbox, Counters& counters)
    : job_(std::move(job)),
      outbox_(outbox),
      counters_(counters),
      congestion_(job_),
      advice_(job_),
      leader_(job_, congestion_, advice_, outbox, counters) {
  if (!job_.reducers.empty()) reducers_.emplace(job_);
}

void Stream::take_census() {
  if (job_.needs_census && !census_) add(census_.emplace(Segment::census(nothing_, job_.size())));
}

void Stream::skip_tentative() {
  abandon();
  if (tentative_from_ && !has_agreed_) census_.reset();
  next_sequence_ = tentative_from_.value_or(next_sequence_) + kMostTentative;
  tentative_from_.reset();
  forget_results();
}

void Stream::abandon() {
  waiting_.clear();
  sent_.clear();
  next_index_ = unanswered_ = released_ = 0;
  has_asked_ = false;
}

Stream::Block* Stream::unanswered(uint64_t sequence) {
  if (sequence >= next_sequence_ || next_sequence_ - sequence > sent_.size()) return nullptr;
  Block& block = sent_[sent_.size() - (next_sequence_ - sequence)];
  return block.segment != nullptr ? &block : nullptr;
}

void Stream::receive(const uint8_t* data, size_t size, Time now) {
  std::optional<Packet> packet = Packet::parse(data, size, *job_.roster);
  if (!packet) return void(++counters_.discarded);
  const Header header = packet->header();
  // The header has the number's lowest 32 bits. Nobody can be further ahead than the horizon, since
  // every result needs this host's contribution.
  const uint64_t sequence = next_sequence_ + int32_t(header.sequence - uint32_t(next_sequence_));
  if (sequence >= next_sequence_ + job_.flow.horizon) return void(++counters_.discarded);

  // The check does not cover the kind, so damage can change it. A question must therefore be empty,
  // and a result must have everyone in. A question that has turned into a contribution is harmless:
  // it has the wrong length, or is the very contribution that a broadcast would send.
  const auto asker = header.shape == 0 ? job_.roster->sender(header) : std::nullopt;
  const Kind kind = header.kind;
  if (reducers_) reducers_->heard_from(header.uplink);
  if (kind == Kind::kContribution || kind == Kind::kBypass || kind == Kind::kRepair) {
    take_part(sequence, std::move(*packet), now);
  } else if (asker && kind == Kind::kQuery) {
    leader_.answer(sequence, *asker, congestion_.crossing(is_drained(now)), now);
  } else if (asker && kind == Kind::kRequest) {
    repair(sequence, now);
  } else if (header.count == job_.size() && (kind == Kind::kResult || kind == Kind::kReply)) {
    take_result(sequence, *packet, now);
  } else if (!reducers_ || kind != Kind::kWelcome) {
    ++counters_.discarded;
  }
}

void Stream::take_part(uint64_t sequence, Packet part, Time now) {
  const bool was_flushed = part.header().kind == Kind::kContribution;
  finish(sequence, leader_.add(sequence, std::move(part), now), now);
  if (sequence >= next_sequence_) return hasten(now);
  Block* block = unanswered(sequence);
  if (was_flushed && block != nullptr && block->leader == job_.rank) {
    suspect(*block, congestion_.incomplete().time(), now);
  }
}

// Others have gone on to later blocks. So whoever was away is back, and there is no more reason to
// ask seldom.
void Stream::hasten(Time now) {
  if (!has_asked_) return;
  for (Block& block : sent_) {
    if (block.asked == 0) continue;
    block.ask_at = std::min(block.ask_at, now + congestion_.retry_after(false));
    due_at_ = std::min(due_at_, block.ask_at);
  }
}

void Stream::take_result(uint64_t sequence, const Packet& result, Time now) {
  const Header& header = result.header();
  const Block* block = unanswered(sequence);
  if (block == nullptr || block->segment->result_shape(block->index) != header.shape) {
    ++counters_.discarded;
    return;
  }
  const int leader = block->leader;
  const Time round_trip = now - block->sent_at;
  if (leader == congestion_.window_owner()) congestion_.follow(header.number);
  if (header.kind == Kind::kResult && !reducers_) advice_.note(leader, header);
  finish(sequence, &result, now);
  if (header.kind == Kind::kResult) note_overtaking(sequence, round_trip, now);
}

void Stream::finish(uint64_t sequence, const Packet* result, Time now) {
  Block* found = result != nullptr ? unanswered(sequence) : nullptr;
  if (found == nullptr) return;
  const Block block = *found;
  const Header& header = result->header();
  found->segment = nullptr;
  released_ -= block.released ? 1 : 0;
  if (--unanswered_ == 0) has_asked_ = false;
  while (!sent_.empty() && sent_.front().segment == nullptr) sent_.pop_front();
  if (header.words() > 0) block.segment->unpack(block.index, result->payload());
  block.segment->finish_block();
  counters_.blocks += block.segment->is_maximum() ? 0 : 1;
  if (reducers_) reducers_->note_result(sequence, header.ports);
  // A reply mends a loss just as a repair does.
  const bool repaired = header.kind == Kind::kReply && block.asked > 0;
  const uint8_t flags = header.flags | (repaired ? kRepaired : 0);
  // A maximum is shorter than other blocks, and may have waited for the last host to call.
  if (!block.segment->is_maximum()) {
    if (block.leader != job_.rank && block.suspected != kNever && (flags & kRepaired) == 0) {
      congestion_.overtaken().note(now - block.suspected, congestion_.timeout());
    }
    congestion_.measured({now - block.sent_at, flags, int(unanswered_)});
  }
  // Every host sent this block, so each had all the results a horizon before it.
  if (sequence >= job_.flow.horizon) leader_.forget_before(sequence - job_.flow.horizon + 1);
}

// A whole call waits for its first maxima, and they are short. So for those nobody waits much
// longer than it would take all hosts to send one again.
void Stream::note_overtaking(uint64_t sequence, Time round_trip, Time now) {
  const Time patience = congestion_.overtaken().time();
  const Time brief = round_trip + kBriefResends * sending(job_.size(), kMaxMaximumWords);
  overtaken_to_ = std::max(overtaken_to_, next_sequence_ - sent_.size());
  for (; overtaken_to_ < sequence; ++overtaken_to_) {
    Block* block = unanswered(overtaken_to_);
    if (block == nullptr) continue;
    if (block->tentative && block->segment->opens_the_call() && brief < patience) {
      block->retry_after = brief;
      suspect(*block, brief, now);
    } else if (may_ask_blindly(*block)) {
      suspect(*block, patience, now);
    }
    block->release_at = now + patience;
    due_at_ = std::min(due_at_, block->release_at);
  }
  silent_at_ = waiting_.empty() ? now + patience : kNever;
}

Time Stream::sending(int blocks, size_t words) const {
  return job_.flow.block_time * blocks * int(words) / int(job_.words);
}

// Until its leaf has sent a part, a leader would have to ask everyone. That is worth it only if the
// links have nothing else to carry, and the answers come well before the part would.
bool Stream::may_ask_blindly(const Block& block) const {
  if (block.leader != job_.rank) return true;
  return waiting_.empty() && 2 * sending(job_.size(), job_.words) < job_.flow.flush_timeout;
}

void Stream::suspect(Block& block, Time patience, Time now) {
  if (block.suspected != kNever) return;
  block.suspected = now;
  if (block.asked > 0) return;
  block.ask_at = std::min(block.ask_at, now + patience);
  due_at_ = std::min(due_at_, block.ask_at);
}

// Whether its own blocks have left the queues, so that a question and its answer are quick. A
// reducer's queue is not known to be empty even then.
bool Stream::is_drained(Time now) const {
  if (reducers_) return false;
  return tentative_from_ || now - last_sent_ > congestion_.crossing(false) / 2;
}

// A batch that has begun is finished, even beyond the window. Released blocks count again once they
// are a window of their own, or their repairs could swamp the links while a way is dead.
bool Stream::may_send() const {
  if (waiting_.empty() || sent_.size() >= job_.flow.horizon) return false;
  if (tentative_from_ && next_sequence_ == *tentative_from_ + kMostTentative) return false;
  const size_t window = congestion_.window();
  const bool has_room = unanswered_ < window + std::min(released_, window);
  return next_sequence_ % job_.flow.batch != 0 || (has_room && outbox_.size() < kFullOutbox);
}

void Stream::advance(Time now) {
  // No later block can overtake the last ones, so there a pause in the results is the evidence.
  if (now >= silent_at_) {
    silent_at_ = kNever;
    for (Block& block : sent_) {
      if (may_ask_blindly(block)) suspect(block, {}, now);
    }
  }
  if (now >= due_at_) {
    due_at_ = kNever;
    uint64_t next = next_sequence_ - sent_.size();
    for (Block& block : sent_) {
      const uint64_t sequence = next++;
      if (block.segment == nullptr) continue;
      if (block.ask_at <= now) ask(sequence, block, now);
      if (block.release_at <= now) {
        block.release_at = kNever;
        block.released = true;
        ++released_;
      }
      due_at_ = std::min({due_at_, block.ask_at, block.release_at});
    }
  }
  while (may_send()) send_next(now);
  if (reducers_ && unanswered_ > 0) reducers_->probe(now, outbox_);
}

Time Stream::deadline() const {
  if (unanswered_ == 0) return kNever;
  return std::min({due_at_, silent_at_, reducers_ ? reducers_->next_probe() : kNever});
}

void Stream::send_next(Time now) {
  const uint64_t sequence = next_sequence_++;
  Segment* segment = waiting_.front();
  const int leader = segment->leader(sequence, next_index_, job_);
  const Time ask_at = now + congestion_.timeout();
  const Block block{segment, next_index_, leader, now, ask_at, tentative_from_.has_value()};
  last_sent_ = now;
  silent_at_ = kNever;
  due_at_ = unanswered_ == 0 ? ask_at : std::min(due_at_, ask_at);
  sent_.push_back(block);
  ++unanswered_;
  if (++next_index_ == segment->blocks()) {
    waiting_.pop_front();
    next_index_ = 0;
  }

  Packet packet = contribution(Kind::kContribution, sequence, block);
  if (leader == job_.rank) {
    std::optional<Packet> result = result_apart(sequence, block);
    finish(sequence, leader_.add_own(sequence, std::move(packet), std::move(result), now), now);
  } else {
    contribute(sequence, std::move(packet), leader);
  }
}

// What a leader is to sum itself goes to it as a repair does, and so is answered directly.
void Stream::contribute(uint64_t sequence, Packet packet, int leader) {
  Destination to = job_.host(leader);
  Header& header = packet.header();
  if (!reducers_) {
    header.set_rising(job_.expected[leader], advice_.calm(leader));
    if (job_.first_tree != kNoUplink) header.uplink = job_.first_tree;
  } else if (const auto reducer = reducers_->choose(sequence / job_.flow.batch)) {
    header.uplink = *reducer;
    header.number = uint16_t(leader);
    to = job_.reducer(*reducer);
  } else {
    header.kind = Kind::kRepair;
  }
  post(outbox_, to, std::move(packet).bytes(), /*yields=*/true);
}

void Stream::ask(uint64_t sequence, Block& block, Time now) {
  has_asked_ = true;
  const Time usual = block.retry_after.value_or(congestion_.retry_after(is_drained(now)));
  if (block.leader == job_.rank) return request(sequence, block, usual, now);
  block.ask_at = now + congestion_.backed_off(usual, ++block.asked);
  ++counters_.queries;
  const uint64_t calm = advice_.calm(block.leader);
  post(outbox_, job_.host(block.leader), job_.question(Kind::kQuery, sequence, kNoUplink, calm));
}

// All repairs meet on the leader's link. If they are more than its queue takes, the leader first
// waits as long as they would take, since a late part may still spare them. Then it asks in turns.
void Stream::request(uint64_t sequence, Block& block, Time usual, Time now) {
  // Where one host leads every block, the repairs of many blocks meet there too.
  if (const Time has_room_at = repairs_in_at_ - sending(1, kMostRequestedWords);
      has_room_at > now) {
    block.ask_at = has_room_at;
    return;
  }
  std::vector<int> missing = leader_.missing(sequence, block.asked);
  const size_t words = block.segment->contribution_words(block.index);
  const size_t most = kMostRequestedWords / std::max<size_t>(1, words);
  const bool in_turns = missing.size() > most || block.next_asked > 0;
  if (in_turns && !std::exchange(block.has_held_back, true)) {
    block.ask_at = now + sending(int(missing.size()), words);
    return;
  }
  // Turns go round, so that hosts which are away do not keep the others from being asked.
  const auto next = std::lower_bound(missing.begin(), missing.end(), block.next_asked);
  const bool ends_round = !in_turns || size_t(missing.end() - next) <= most;
  if (in_turns) {
    missing = {next, ends_round ? missing.end() : next + ptrdiff_t(most)};
    block.next_asked = ends_round ? 0 : missing.back() + 1;
  }
  for (const int rank : missing) leader_.request(sequence, rank);
  repairs_in_at_ = std::max(repairs_in_at_, now) + sending(int(missing.size()), words);
  block.ask_at = now + sending(int(missing.size()), words);
  if (ends_round) block.ask_at += congestion_.backed_off(usual, ++block.asked);
}

// A block that is not sent yet must wait its turn. Sending it now could pass the horizon.
void Stream::repair(uint64_t sequence, Time now) {
  const Block* block = unanswered(sequence);
  if (block == nullptr || block->leader == job_.rank) return;
  if (!block->tentative && block->sent_at > now - congestion_.crossing(is_drained(now))) return;
  ++counters_.repairs;
  post(outbox_, job_.host(block->leader), contribution(Kind::kRepair, sequence, *block).bytes());
}

Packet Stream::contribution(Kind kind, uint64_t sequence, const Block& block) const {
  Packet packet = job_.packet(kind, sequence, block.segment->contribution_shape(block.index));
  Header& header = packet.header();
  header.uplink = advice_.uplink(block.leader);
  header.ports = reducers_ ? reducers_->unreachable() : advice_.calm(block.leader);
  // The repair may have found a better way than a static tree's, and so may the reply.
  if (job_.first_tree != kNoUplink) header.flags = kUntraced;
  if (header.words() > 0) block.segment->pack(block.index, packet.payload());
  packet.seal(*job_.roster);
  return packet;
}

// The result, where it is not the sum: a broadcast's words, or a reduce's empty answer.
std::optional<Packet> Stream::result_apart(uint64_t sequence, const Block& block) const {
  const uint8_t shape = block.segment->result_shape(block.index);
  if (shape == block.segment->contribution_shape(block.index)) return {};
  Packet packet = job_.packet(Kind::kResult, sequence, shape);
  Header& header = packet.header();
  header.count = uint16_t(job_.size());
  header.contributors = job_.roster->everyone();
  if (header.words() > 0) block.segment->pack(block.index, packet.payload());
  packet.seal(*job_.roster);
  return packet;
}

}  // namespace wiresum
