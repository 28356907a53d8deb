// Persistent sends and receives. They were paired beforehand, so a frame names only its route.
#pragma once

#include <set>

#include "mailbox.hpp"

namespace wiresum {

// Each start of a route is a *trip*, made of pieces. The receiver *clears* pieces by their number
// since the first trip. A short route is cleared some trips ahead, into bounce buffers. A long one
// is cleared once its receive has started, and a ready send takes that for granted.
class Routes {
 public:
  Routes(int rank, Mail& mail, Outcomes& outcomes)
      : rank_(rank), mail_(mail), outcomes_(outcomes) {}

  void submit(uint64_t ticket, const Trip& trip);
  void submit(uint64_t ticket, const Inquiry& inquiry);
  void receive(Frame frame);

  // A long trip gives one piece at a time, so that each can leave while it is still in the cache.
  // Returns whether there may be more.
  bool send_more();

  // Ends every trip and inquiry.
  void fail(const Outcome& outcome);

  // Answers beforehand the inquiries that may come once this rank has gone.
  void vouch();

  // Any one send or inquiry that is under way.
  std::optional<Party> any_send() const;

 private:
  struct End {
    std::shared_ptr<const Route> route;  // from its first trip here; frames may come before
    std::optional<uint64_t> ticket;      // while a trip is under way
    uint64_t trips = 0;                  // started here
    uint64_t moved = 0;                  // pieces
    uint64_t cleared = 0;
  };

  struct Outlet : End {
    bool refused = false;   // a trip was, and no outcome has told so yet
    uint64_t answered = 0;  // trips that can no longer be refused
    std::optional<uint64_t> inquiry;
  };

  struct Inlet : End {
    std::deque<Bytes> bounced;
    uint64_t refused = 0;  // the trips before this, if not yet started, came too early
  };

  void start(uint64_t ticket, End& end, const Trip& trip);
  void start_receiving(Inlet& inlet);
  void send_cleared(Outlet& outlet);
  void take_piece(Inlet& inlet, const Bytes& piece);
  void take_load(Frame& frame);
  void take_refusal(Outlet& outlet, uint64_t trip);
  void settle_inquiry(Outlet& outlet);
  void clear_ahead(Inlet& inlet);
  void finish(std::optional<uint64_t>& ticket, const Route& route, bool refused);
  void vouch_for(const Inlet& inlet);
  void forget_dropped();

  int rank_;
  Mail& mail_;
  Outcomes& outcomes_;
  std::map<uint64_t, Outlet> outlets_;                // by number
  std::map<std::pair<int, uint64_t>, Inlet> inlets_;  // by sender and number
  std::map<uint64_t, int> sends_;                     // under way: the peer of each ticket
  std::set<uint64_t> receives_;                       // under way
  std::set<uint64_t> flowing_;                        // outlets that may have a piece to give
  std::set<std::pair<int, uint64_t>> unvouched_;  // inlets of ready sends, started since `vouch`
  size_t forget_at_ = 0;                          // so many ends
  Bytes spare_;
};

}  // namespace wiresum
