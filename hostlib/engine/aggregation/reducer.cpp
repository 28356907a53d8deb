#include "reducer.hpp"

#include <stdexcept>

namespace wiresum {
namespace {

// By then the hosts have long repaired the block.
constexpr Time kSlotLifetime = std::chrono::seconds(10);

// What a slot takes beside its packet: its senders, a node of the list, one of the map, and the
// heap's headers.
constexpr size_t kSlotOverhead = 384;

}  // namespace

void Reducer::admit(Destination host, uint64_t job, int rank, int hosts) {
  if (hosts < 2 || rank < 0 || rank >= hosts) throw std::invalid_argument("it is malformed");
  if (const auto known = jobs_.find(job);
      known != jobs_.end() && known->second.roster.size() != hosts) {
    throw std::invalid_argument("the job has another size");
  }
  dismiss(host);
  const Roster roster(job, std::vector<uint32_t>(hosts));
  if (!jobs_.try_emplace(job, Members{roster}).first->second.by_rank.emplace(rank, host).second) {
    throw std::invalid_argument("another host has that rank");
  }
  members_.emplace(std::pair(host.address, host.port), Member{job, rank});
}

void Reducer::dismiss(Destination host) {
  const auto member = members_.extract({host.address, host.port});
  if (!member) return;
  const auto [id, rank] = member.mapped();
  auto& others = jobs_.at(id).by_rank;
  others.erase(rank);
  if (!others.empty()) return;
  jobs_.erase(id);
  for (auto slot = slot_of_.lower_bound({id, 0, 0});
       slot != slot_of_.end() && std::get<0>(slot->first) == id;) {
    release((slot++)->second);
  }
}

void Reducer::receive(Destination sender, const uint8_t* data, size_t size, Time now,
                      Outbox& outbox) {
  const auto found = members_.find({sender.address, sender.port});
  if (found == members_.end()) return void(++counts_.strays);
  if (!is_piece(data, size)) return take(found->second, data, size, now, outbox);
  if (const std::optional<Bytes> whole = assembler_.add(data, size)) {
    take(found->second, whole->data(), whole->size(), now, outbox);
  }
}

Reducer::Counts Reducer::counts() const {
  Counts counts = counts_;
  counts.damaged += assembler_.discarded();
  return counts;
}

void Reducer::take(const Member& member, const uint8_t* data, size_t size, Time now,
                   Outbox& outbox) {
  const Members& job = jobs_.at(member.job);
  std::optional<Packet> packet = Packet::parse(data, size, job.roster);
  if (!packet || packet->header().magic != kReducerMagic) return void(++counts_.damaged);

  Header& header = packet->header();
  const bool own = job.roster.sender(header) == member.rank;
  if (header.kind == Kind::kContribution && own) {
    add(member, job, std::move(*packet), now, outbox);
  } else if (header.kind == Kind::kResult && header.count == job.roster.size()) {
    ++counts_.results;
    for (const auto& [rank, host] : job.by_rank) {
      if (rank != member.rank) post(outbox, host, {data, data + size});
    }
  } else if (header.kind == Kind::kHello && own) {
    header.kind = Kind::kWelcome;
    outbox.push_back({job.by_rank.at(member.rank), std::move(*packet).bytes()});
  } else {
    ++counts_.damaged;
  }
}

void Reducer::add(const Member& member, const Members& job, Packet contribution, Time now,
                  Outbox& outbox) {
  ++counts_.contributions;
  const Header header = contribution.header();
  const Key key{member.job, header.job, header.sequence};
  auto found = slot_of_.find(key);
  if (found == slot_of_.end()) {
    const size_t bytes = contribution.size() + kSlotOverhead;
    make_room(bytes, now);
    used_ += bytes;
    slots_.push_back({key, std::move(contribution), now});
    found = slot_of_.emplace(key, std::prev(slots_.end())).first;
  } else if (Packet& sum = found->second->sum;
             found->second->senders[member.rank] || sum.header().shape != header.shape) {
    return void(++counts_.duplicates);
  } else {
    sum.combine(contribution);
  }
  found->second->senders.set(member.rank);

  if (found->second->sum.header().count < job.roster.size() - 1) return;
  Packet sum = release(found->second);
  if (const auto leader = job.by_rank.find(header.number); leader != job.by_rank.end()) {
    ++counts_.sums;
    post(outbox, leader->second, std::move(sum).bytes());
  }
}

void Reducer::make_room(size_t bytes, Time now) {
  while (!slots_.empty() &&
         (used_ + bytes > memory_ || slots_.front().born < now - kSlotLifetime)) {
    ++counts_.evictions;
    release(slots_.begin());
  }
}

Packet Reducer::release(std::list<Slot>::iterator slot) {
  Packet sum = std::move(slot->sum);
  used_ -= sum.size() + kSlotOverhead;
  slot_of_.erase(slot->key);
  slots_.erase(slot);
  return sum;
}

}  // namespace wiresum
