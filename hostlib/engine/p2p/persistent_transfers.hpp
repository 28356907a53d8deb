// Persistent sends and receives. They were paired beforehand, so a frame names only its request.
#pragma once

#include <set>

#include "mailbox.hpp"

namespace wiresum {

// Each start of a request is a *start*, made of pieces. The receiver *clears* pieces by their
// number since the first start. A short request is cleared some starts ahead, into bounce buffers.
// A long one is cleared once its receive has started, and a ready send takes that for granted.
class PersistentTransfers {
 public:
  PersistentTransfers(int rank, Mailbox& mailbox, Outcomes& outcomes)
      : rank_(rank), mailbox_(mailbox), outcomes_(outcomes) {}

  void submit(uint64_t ticket, const TransferStart& start);
  void submit(uint64_t ticket, const Confirmation& confirmation);
  void receive(Frame frame);

  // A long start gives one piece at a time, so that each can leave while it is still in the cache.
  // Returns whether there may be more.
  bool send_more();

  // Ends every start and confirmation.
  void fail(const Outcome& outcome);

  // Answers beforehand the inquiries that may come once this rank has gone.
  void confirm_ahead();

  // Any one send or confirmation that is under way.
  std::optional<Peers> any_send() const;

 private:
  struct End {
    std::shared_ptr<const PersistentTransfer>
        request;                     // from its first start here; frames may come before
    std::optional<uint64_t> ticket;  // while a start is under way
    uint64_t starts = 0;             // started here
    uint64_t moved = 0;              // pieces
    uint64_t cleared = 0;
  };

  struct Sender : End {
    bool refused = false;    // a start was, and no outcome has told so yet
    uint64_t confirmed = 0;  // starts that can no longer be refused
    std::optional<uint64_t> confirmation;
  };

  struct Receiver : End {
    std::deque<Bytes> bounced;
    uint64_t refused = 0;  // the starts before this, if not yet started, came too early
  };

  void activate(uint64_t ticket, End& end, const TransferStart& start);
  void start_receiving(Receiver& receiver);
  void send_cleared(Sender& sender);
  void take_piece(Receiver& receiver, const Bytes& piece);
  void route_piece(Frame& frame);
  void take_refusal(Sender& sender, uint64_t start);
  void settle_confirmation(Sender& sender);
  void clear_ahead(Receiver& receiver);
  void finish(std::optional<uint64_t>& ticket, const PersistentTransfer& request, bool refused);
  void confirm(const Receiver& receiver);
  void forget_dropped();

  int rank_;
  Mailbox& mailbox_;
  Outcomes& outcomes_;
  std::map<uint64_t, Sender> senders_;                      // by number
  std::map<std::pair<int, uint64_t>, Receiver> receivers_;  // by sender and number
  std::map<uint64_t, int> sends_;                           // under way: the peer of each ticket
  std::set<uint64_t> receives_;                             // under way
  std::set<uint64_t> flowing_;                              // outlets that may have a piece to give
  std::set<std::pair<int, uint64_t>>
      unconfirmed_;       // inlets of ready sends, started since `confirm_ahead`
  size_t forget_at_ = 0;  // so many ends
  Bytes spare_;
};

}  // namespace wiresum
