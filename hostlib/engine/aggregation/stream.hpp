// The in-network protocol at one host. It takes datagrams and the time, and gives datagrams and a
// deadline. docs/protocol.md describes it whole.
//
// Segments are cut into blocks, whose sequence numbers run on across calls. Every host must add the
// same segments in the same order, so that a number means the same elements everywhere. A block is
// sent to its leader when the window allows, and stays *unanswered* until its result comes. When it
// seems lost, its leader requests the missing contributions, and any other host queries the leader.
// It seems so once a later block has overtaken it, or at its leader once a switch has sent only a
// part of it. Where there is no such evidence, a timeout stands in.
//
// Nothing is kept to be sent again: a repair is packed anew from the source, which only the block's
// own result overwrites.
#pragma once

#include "leader.hpp"
#include "reducer_choice.hpp"
#include "segment.hpp"
#include "uplink_advice.hpp"

namespace wiresum {

// No new batch joins an outbox this long. So a block is packed, and takes its advice, only shortly
// before it leaves.
constexpr size_t kFullOutbox = 8;

class Stream {
 public:
  Stream(Job job, Outbox& outbox, Counters& counters);

  // The segment must live until it is finished.
  void add(Segment& segment) { waiting_.push_back(&segment); }

  // The leader whose results carry the window. It must lead blocks of the segments to come.
  void set_window_owner(int rank) { congestion_.set_window_owner(rank); }

  // Every host is known to have all results so far.
  void forget_results() { leader_.forget_before(next_sequence_); }

  // Until `confirm`, the hosts may be making different calls, and so only a few blocks are sent.
  void begin_tentatively() { tentative_from_ = next_sequence_; }
  void confirm() {
    tentative_from_.reset();
    has_agreed_ = true;
  }

  // Where switches must learn whom to expect, the first call teaches them with an empty block for
  // each leader. Full blocks would go unsummed meanwhile, and overflow the queues.
  void take_census();
  bool has_census_left() const { return census_ && !census_->finished(); }

  // They were. Every host calls this, and goes on beyond all the numbers that any may have used.
  void skip_tentative();

  // Whether a block has been asked for since the stream was last idle.
  bool has_asked() const { return has_asked_; }

  // Lets go of every segment, after a failure.
  void abandon();

  void receive(const uint8_t* data, size_t size, Time now);

  // Sends what the window allows, and asks for what is overdue.
  void advance(Time now);

  // When `advance` may next have something to ask for.
  Time deadline() const;

  int window() const { return congestion_.window(); }
  uint64_t results() const { return next_sequence_ - unanswered_; }
  bool owns(const Header& header) const {
    return header.magic == job_.magic() && header.job == job_.id;
  }
  int hosts() const { return job_.size(); }
  size_t words() const { return job_.words; }

 private:
  struct Block {
    Segment* segment;  // null once answered
    size_t index;
    int leader;
    Time sent_at;
    Time ask_at;
    bool tentative;            // so its round trip includes the wait for the last host's call
    Time suspected = kNever;   // since when it has seemed lost
    Time release_at = kNever;  // when it is to stop counting against the window
    bool released = false;
    int asked = 0;
    int next_asked = 0;          // the rank at which a leader's next turn of requests begins
    bool has_held_back = false;  // those requests
    std::optional<Time> retry_after = std::nullopt;  // in place of the usual time
  };

  Block* unanswered(uint64_t sequence);
  Time sending(int blocks, size_t words) const;
  bool may_ask_blindly(const Block& block) const;
  bool is_drained(Time now) const;
  bool may_send() const;
  void send_next(Time now);
  void contribute(uint64_t sequence, Packet packet, int leader);
  void ask(uint64_t sequence, Block& block, Time now);
  void request(uint64_t sequence, Block& block, Time usual, Time now);
  void repair(uint64_t sequence, Time now);
  void take_part(uint64_t sequence, Packet part, Time now);
  void take_result(uint64_t sequence, const Packet& result, Time now);
  void finish(uint64_t sequence, const Packet* result, Time now);
  void note_overtaking(uint64_t sequence, Time round_trip, Time now);
  void suspect(Block& block, Time patience, Time now);
  void hasten(Time now);
  Packet contribution(Kind kind, uint64_t sequence, const Block& block) const;
  std::optional<Packet> result_apart(uint64_t sequence, const Block& block) const;

  Job job_;
  Outbox& outbox_;
  Counters& counters_;
  CongestionControl congestion_;
  UplinkAdvice advice_;
  Leader leader_;
  std::deque<Segment*> waiting_;
  size_t next_index_ = 0;  // in the first waiting segment
  uint64_t next_sequence_ = 0;
  std::deque<Block> sent_;  // from the oldest unanswered one, up to the next sequence number
  size_t unanswered_ = 0;
  size_t released_ = 0;        // of those
  uint64_t overtaken_to_ = 0;  // the first block that no later one has overtaken
  std::optional<uint64_t> tentative_from_;
  bool has_agreed_ = false;
  Tensor nothing_ = Tensor::flat(nullptr, Dtype::kUint8, 0);
  std::optional<Segment> census_;
  bool has_asked_ = false;
  Time last_sent_{};
  Time repairs_in_at_{};     // when this host's link could have brought all that it has requested
  Time silent_at_ = kNever;  // when, with nothing left to send, the next result is overdue
  Time due_at_ = kNever;     // no later than any unanswered block is to be asked for, or released
  std::optional<ReducerChoice> reducers_;
};

}  // namespace wiresum
