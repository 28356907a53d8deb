// Sends and receives. They run beside the collectives and each other, and end in any order.
//
// A sender *offers* its tensor. The oldest receive for that rank and tag takes the offer, and
// *grants* it a stretch at a time, so data arrives only where it has a place. To spare short sends
// that round trip, the tensor's *eager* part follows the offer unasked, as long as the peer holds
// little of that kind. A transfer's state is the table that holds it:
//
//   from      to         when
//   (a send)  lined up   it is on a GPU, or an earlier send with its peer and tag is lined up
//   lined up  (a send)   its eager part is on the host, and those before it have gone on
//   (a send)  done       it is all eager
//   (a send)  offered    it is not
//   offered   done       its last piece is granted and sent, or its receive refuses it
//   (a recv)  posted     no offer fits it yet
//   posted    receiving  one does; or to done, if their dtypes or lengths differ
//   receiving done       its last piece has come
//   any       done       its peer has departed
#pragma once

#include "context.hpp"

namespace wiresum {

class Transfers {
 public:
  explicit Transfers(Context& context) : context_(context), accounts_(context.size) {}

  void submit(uint64_t ticket, Transfer call);
  void receive(Frame frame);

  // Where the body of this piece may be put as it arrives, if anywhere.
  uint8_t* landing_for(int peer, const FrameHeader& header);

  // Ends those whose peer has departed. That is no harm to other calls until somebody waits.
  void end_lost();

  // Any one that is under way.
  std::optional<Peers> any_receive() const;

 private:
  using Id = std::pair<int, uint64_t>;  // the sender, and its ticket

  // A tag, a sender or kAnyRank, and a number that rises. So the oldest of a kind comes first.
  using Place = std::tuple<uint64_t, int, uint64_t>;

  struct Send {
    uint64_t ticket;
    Transfer call;
    size_t sent = 0;       // elements
    size_t requested = 0;  // those that are sent, or on their way from a GPU
  };

  struct LinedUp {
    uint64_t ticket;
    Transfer call;
    std::optional<Tensor> head = std::nullopt;  // on the host, and with the eager part at least
    StagingMemory memory = nullptr;             // of that
  };
  using Line = std::pair<int, uint64_t>;  // a peer and a tag

  struct Receive {
    uint64_t ticket;
    Transfer call;
    size_t received = 0;  // elements
    size_t placed = 0;    // those that are in the tensor; the others are on their way to a GPU
    size_t granted = 0;
  };

  struct Offer {
    Id id;
    std::string digest;
    uint64_t charge;  // to the sender's account; zero if no eager part follows
    Bytes eager;
  };

  // Eager bytes.
  struct Account {
    size_t held = 0;     // by this peer, as far as it has told
    size_t freed = 0;    // of those from this peer, and not yet told
    Place latest_offer;  // from this peer, which its eager part follows at once
  };

  std::map<Place, Offer>::iterator oldest_offer(uint64_t tag, int sender);
  void line_up(uint64_t ticket, Transfer call);
  void offer_lined_up(Line line);
  void offer(uint64_t ticket, const Transfer& call, const Tensor& head);
  void send_pieces(Send& send, const Slice& source);
  void send_granted(uint64_t ticket, const Slice& source);
  void pair_up(Receive receive, const Offer& offer);
  void free_eager(int peer, size_t charge);
  void take_offer(const Frame& frame);
  void take_piece(Frame frame);
  void fill(Id id, const uint8_t* piece, size_t bytes);
  static Slice next_of(const Receive& receive, size_t bytes);
  void place(Id id, size_t count);
  void take_grant(uint64_t ticket, size_t end);
  void grant(Id id, Receive& receive);

  Context& context_;
  std::vector<Account> accounts_;
  std::map<Line, std::deque<LinedUp>> lined_up_;
  std::map<uint64_t, Send> offered_;   // by ticket
  std::map<Place, Receive> posted_;    // no offer fits these yet
  std::map<Place, Offer> unexpected_;  // no receive fits these yet
  std::map<Id, Receive> receiving_;
  uint64_t arrivals_ = 0;  // receives and offers that had to wait
};

}  // namespace wiresum
