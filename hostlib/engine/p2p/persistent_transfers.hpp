// Persistent sends and receives. They were paired beforehand, so a frame names only its request.
//
// A start's data is cut into pieces, which are numbered on across starts, and the receiver *clears*
// them to be sent. A short request is cleared some starts ahead, into *bounce buffers*, so its send
// seldom waits. A long one is cleared once its receive has started. A *ready* send takes that for
// granted. If it was wrong, the receiver drops the start, and both ends report it. The send may
// have ended by then, so its error comes with its next start, or when it asks for a *confirmation*.
#pragma once

#include <set>

#include "context.hpp"
#include "state_machine.hpp"

namespace wiresum {

class PersistentTransfers {
 public:
  explicit PersistentTransfers(Context& context) : context_(context) {}

  void submit(uint64_t ticket, const TransferStart& start);
  void submit(uint64_t ticket, const Confirmation& confirmation);
  void receive(Frame frame);

  // A long start gives one piece at a time, so that each can leave while it is still in the cache.
  // Returns whether there may be more.
  bool send_more();

  // Lets go of every tensor, after a failure.
  void abandon();

  // Sends, unasked, the confirmations that may be asked for once this rank has gone.
  void confirm_ahead();

 private:
  enum State : uint8_t { kInactive, kActive };
  static constexpr Transition<State> kLife[] = {
      {kInactive, kActive},  // it is started
      {kActive, kInactive},  // its last piece has been sent or has come, or the start is refused
  };

  struct End {
    std::shared_ptr<const PersistentTransfer> request;  // null if only frames have come so far
    StateMachine<kLife> state;
    uint64_t ticket = 0;   // of the latest start
    uint64_t starts = 0;   // made here
    uint64_t moved = 0;    // pieces
    uint64_t cleared = 0;  // pieces
  };

  struct Sender : End {
    bool refused = false;                  // a start was, and no outcome has told so yet
    uint64_t confirmed = 0;                // starts that can no longer be refused
    std::optional<uint64_t> confirmation;  // the ticket of one that is under way
  };

  struct Receiver : End {
    std::deque<Bytes> bounced;
    uint64_t refused = 0;  // the starts before this, if not yet started, came too early
  };

  static void activate(uint64_t ticket, End& end, const TransferStart& start);
  void start_receiving(Receiver& receiver);
  void send_cleared(Sender& sender);
  void take_piece(Receiver& receiver, const Bytes& piece);
  void sort_piece(Frame& frame);
  void take_refusal(Sender& sender, uint64_t start);
  void settle_confirmation(Sender& sender);
  void clear_ahead(Receiver& receiver);
  void deactivate(End& end, bool refused);
  void finish(uint64_t ticket, const PersistentTransfer& request, bool refused);
  void confirm(const Receiver& receiver);
  void forget_dropped();

  Context& context_;
  std::map<uint64_t, Sender> senders_;                      // by number
  std::map<std::pair<int, uint64_t>, Receiver> receivers_;  // by sender and number
  std::set<uint64_t> flowing_;                              // senders that may have a piece to give
  std::set<std::pair<int, uint64_t>> unconfirmed_;          // receivers of ready sends
  size_t forget_at_ = 0;                                    // so many ends
};

}  // namespace wiresum
