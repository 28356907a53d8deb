#include "mailbox.hpp"

namespace wiresum {
namespace {

// Up to here, copying bytes costs less than a frame of their own. So spans that follow each other
// share a frame, and nothing shorter is borrowed.
constexpr size_t kSharedFrame = 16 << 10;

}  // namespace

void Mailbox::send(int peer, FrameKind kind, uint64_t call, uint64_t index, Bytes body) {
  outgoing_.push_back({peer, {uint32_t(body.size()), kind, call, index}, std::move(body)});
}

void Mailbox::send_bytes(int peer, FrameKind kind, uint64_t call, uint64_t index,
                         const uint8_t* data, size_t size) {
  const auto continues = [&](const Frame& last) {
    return last.peer == peer && last.header.kind == FrameKind::kData && last.header.call == call &&
           last.header.index == index && last.header.size + size <= kSharedFrame;
  };
  if (kind != FrameKind::kData || outgoing_.empty() || !continues(outgoing_.back())) {
    send(peer, kind, call, index);
  }
  Frame& frame = outgoing_.back();
  frame.body.insert(frame.body.end(), data, data + size);
  frame.header.size += size;
}

void Mailbox::send_elements(int peer, FrameKind kind, uint64_t call, uint64_t index,
                            const Slice& source) {
  const uint8_t* address = source.address();
  const size_t size = source.bytes();
  if (size <= kSharedFrame || address == nullptr || source.tensor->memory() != Memory::kHost) {
    return send_bytes(peer, kind, call, index, source.read(spare_), size);
  }
  // The same bytes often go to several peers in a row.
  std::shared_ptr<Loan> loan = outgoing_.empty() ? nullptr : outgoing_.back().loan;
  if (!loan || loan->data != address || loan->size != size) {
    loan = std::make_shared<Loan>(Loan{address, size});
    loans_.emplace_back(loan);
  }
  outgoing_.push_back({peer, {uint32_t(size), kind, call, index}, {}, std::move(loan)});
}

void Mailbox::reclaim(const Slice* target) {
  const uint8_t* begin = target != nullptr ? target->address() : nullptr;
  const auto ends = [&](const std::weak_ptr<Loan>& each) {
    const std::shared_ptr<Loan> loan = each.lock();
    if (!loan) return true;
    const bool apart = begin != nullptr &&
                       (loan->data >= begin + target->bytes() || loan->data + loan->size <= begin);
    if (apart) return false;
    loan->copy = copy_of(*loan);
    loan->data = loan->copy.data();
    return true;
  };
  loans_.erase(std::remove_if(loans_.begin(), loans_.end(), ends), loans_.end());
}

void Mailbox::settle(Frame& frame) {
  if (frame.loan) frame.body = copy_of(*std::exchange(frame.loan, nullptr));
}

Bytes Mailbox::copy_of(const Loan& loan) {
  Bytes copy = pool_.take(loan.size);
  std::memcpy(copy.data(), loan.data, loan.size);
  return copy;
}

void Mailbox::deliver(Frame frame) {
  if (frame.header.call < forgotten_) return;
  if (frame.header.kind == FrameKind::kCredit) {
    credits_[{key_of(frame.header.call), frame.peer}] = frame.header;
    return;
  }
  Arrival& arrival = arrived_[{frame.header.call, frame.peer, frame.header.index}];
  arrival.bodies.push_back(std::move(frame.body));
  arrival.landed |= frame.landed;
}

bool Mailbox::join(Arrival& arrival, size_t size) {
  Bytes& first = arrival.bodies.front();
  while (first.size() - arrival.taken < size) {
    if (arrival.bodies.size() == 1) return false;
    const auto next = std::next(arrival.bodies.begin());
    first.insert(first.end(), next->begin(), next->end());
    pool_.give(std::move(*next));
    arrival.bodies.erase(next);
  }
  return true;
}

std::optional<Bytes> Mailbox::take_all(int peer, uint64_t call, uint64_t chunk) {
  auto node = arrived_.extract({call, peer, chunk});
  if (node.empty()) return {};
  return std::move(node.mapped().bodies.front());
}

bool Mailbox::has_credit(int peer, uint64_t call, uint64_t chunk) const {
  const auto found = credits_.find({key_of(call), peer});
  return found != credits_.end() && found->second.call == call && chunk < found->second.index;
}

void Mailbox::forget_key(uint64_t key) {
  credits_.erase(credits_.lower_bound({key, 0}), credits_.lower_bound({key + 1, 0}));
}

void Mailbox::forget_before(uint64_t call) {
  forgotten_ = call;
  arrived_.erase(arrived_.begin(), arrived_.lower_bound({call, 0, 0}));
}

}  // namespace wiresum
