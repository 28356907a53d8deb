// Sends and receives. They run beside the collectives and each other, and end in any order.
#pragma once

#include "detector.hpp"

namespace wiresum {

// A sender *offers* its tensor, and the oldest receive for that rank and tag takes the offer and
// *grants* it a stretch at a time. The tensor's *eager* follows the offer unasked, while the peer
// holds little of that kind. A send that is all eager waits for nothing.
class Transfers {
 public:
  Transfers(const Detector& detector, Mailbox& mailbox, Outcomes& outcomes)
      : detector_(detector), mailbox_(mailbox), outcomes_(outcomes), accounts_(detector.size()) {}

  void submit(uint64_t ticket, Transfer call);
  void receive(Frame frame);

  // Ends every transfer.
  void fail(const Outcome& outcome);

  // Ends those whose peer has departed. That is no harm to other calls until somebody waits.
  void end_lost();

  bool idle() const { return sends_.empty() && posted_.empty() && receives_.empty(); }

  // Any one that is under way.
  std::optional<Peers> any_send() const;
  std::optional<Peers> any_receive() const;

 private:
  using Id = std::pair<int, uint64_t>;  // the sender, and its ticket

  // A tag, a sender or kAnyRank, and a number that rises. So the oldest of a kind comes first.
  using Place = std::tuple<uint64_t, int, uint64_t>;

  struct Send {
    uint64_t ticket;
    Transfer call;
    size_t sent = 0;  // elements
  };

  struct Receive {
    uint64_t ticket;
    Transfer call;
    size_t received = 0;  // elements
    size_t granted = 0;
  };

  struct Offer {
    Id id;
    std::string digest;
    uint64_t charge;  // to the sender's account; zero if no eager follows
    Bytes eager;
  };

  // Bytes sent unasked.
  struct Account {
    size_t lent = 0;     // to this peer, and not yet settled
    size_t cleared = 0;  // from this peer, and not yet reported
    Place latest_offer;  // from this peer, which its eager follows at once
  };

  template <typename Cause>
  void end_where(Cause cause);
  std::map<Place, Offer>::iterator oldest_offer(uint64_t tag, int sender);
  void offer(uint64_t ticket, Transfer call);
  void send_until(Send& send, size_t end);
  void pair_up(Receive receive, const Offer& offer);
  void settle(int peer, size_t charge);
  void take_offer(const Frame& frame);
  void take_piece(Id id, Bytes piece);
  void take_grant(uint64_t ticket, size_t end);
  void grant(Id id, Receive& receive);

  const Detector& detector_;
  Mailbox& mailbox_;
  Outcomes& outcomes_;
  std::vector<Account> accounts_;
  std::map<uint64_t, Send> sends_;   // by ticket
  std::map<Place, Receive> posted_;  // no offer fits these yet
  std::map<Place, Offer> offers_;    // no receive fits these yet
  std::map<Id, Receive> receives_;
  uint64_t arrivals_ = 0;  // receives and offers that had to wait
  Bytes spare_;
};

}  // namespace wiresum
