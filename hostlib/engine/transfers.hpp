// Sends and receives. They run beside the collectives and each other, and end in any order.
#pragma once

#include <list>

#include "mail.hpp"

namespace wiresum {

// A sender *offers* its tensor, and the oldest receive for that rank and tag takes the offer and
// *grants* it a stretch at a time. The tensor's *head* follows the offer unasked, while the peer
// holds little of that kind. A send that is all head waits for nothing.
class Transfers {
 public:
  Transfers(int rank, int size, Mail& mail, Outcomes& outcomes)
      : rank_(rank), mail_(mail), outcomes_(outcomes), accounts_(size) {}

  void submit(uint64_t ticket, Transfer call);
  void receive(Frame frame);

  // Ends every transfer.
  void fail(const Outcome& outcome);

  bool sending() const { return !sends_.empty(); }
  bool idle() const { return sends_.empty() && posted_.empty() && receives_.empty(); }

  // Calls visit(ticket, peer, sending) for every transfer under way.
  template <typename Visit>
  void each(Visit visit) const {
    for (const auto& [ticket, send] : sends_) visit(ticket, send.call.peer, true);
    for (const Receive& posted : posted_) visit(posted.ticket, posted.call.peer, false);
    for (const auto& [id, receive] : receives_) visit(receive.ticket, id.first, false);
  }

 private:
  using Id = std::pair<int, uint64_t>;  // the sender, and its ticket

  struct Send {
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
    uint64_t tag;
    std::string digest;
    uint64_t charge;  // to the sender's account; zero if no head follows
    Bytes head;
  };

  // Bytes sent unasked.
  struct Account {
    size_t lent = 0;     // to this peer, and not yet settled
    size_t cleared = 0;  // from this peer, and not yet reported
  };

  void offer(uint64_t ticket, Transfer call);
  void send_until(uint64_t ticket, Send& send, size_t end);
  void pair_up(Receive receive, const Offer& offer);
  void settle(int peer, size_t charge);
  void take_offer(const Frame& frame);
  void take_piece(Id id, Bytes piece);
  void take_grant(uint64_t ticket, size_t end);
  void grant(Id id, Receive& receive);

  int rank_;
  Mail& mail_;
  Outcomes& outcomes_;
  std::vector<Account> accounts_;
  std::map<uint64_t, Send> sends_;  // by ticket
  std::list<Receive> posted_;       // no offer fits these yet
  std::list<Offer> offers_;         // no receive fits these yet
  std::map<Id, Receive> receives_;
  Bytes spare_;
};

}  // namespace wiresum
