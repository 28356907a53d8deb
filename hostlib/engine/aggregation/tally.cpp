#include "tally.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace wiresum {
namespace {

int count_of(const std::optional<Packet>& sum) { return sum ? sum->header().count : 0; }
uint64_t marks_of(const std::optional<Packet>& sum) {
  return sum ? uint64_t{sum->header().contributors} : 0;
}

void absorb(std::optional<Packet>& sum, Packet part) {
  if (sum) return sum->combine(part);
  sum = std::move(part);
}

template <typename T>
bool has(const std::vector<T>& values, T value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

}  // namespace

void Tally::add_own(Packet own) {
  if (!fits(own)) *this = {};
  own_ = std::move(own);
}

bool Tally::fits(const Packet& part) const {
  const std::optional<Packet>& any = own_ ? own_ : partials_ ? partials_ : repairs_;
  return !any || any->header().shape == part.header().shape;
}

bool Tally::add_partial(Packet partial, const Roster& roster) {
  const Header& header = partial.header();
  const int count = count_of(partials_) + header.count;
  if (!fits(partial) || count >= roster.size() || has<uint32_t>(checks_, header.check))
    return false;
  // One that was only late may overlap with repairs. It is of use if they are then not needed.
  const uint64_t taken =
      marks_of(partials_) | (count == roster.size() - 1 ? 0 : marks_of(repairs_));
  if (roster.is_exact() && (taken & header.contributors) != 0) return false;
  checks_.push_back(header.check);
  absorb(partials_, std::move(partial));
  return true;
}

bool Tally::add_repair(Packet repair, int rank, const Roster& roster) {
  const bool is_in = roster.is_exact() && (marks_of(partials_) & roster.mark(rank)) != 0;
  if (!fits(repair) || is_in || has(repairers_, rank)) return false;
  repairers_.push_back(rank);
  absorb(repairs_, std::move(repair));
  return true;
}

std::optional<Packet> Tally::finish(const Roster& roster) {
  const int others = roster.size() - 1;
  const bool by_partials = count_of(partials_) == others;
  const bool by_repairs = !by_partials && count_of(repairs_) == others;
  if (!own_ || !(by_partials || by_repairs || count_of(partials_) + count_of(repairs_) == others)) {
    return {};
  }
  std::optional<Packet> sum = roster.is_exact() ? std::exchange(own_, {}) : own_;
  if (partials_ && !by_repairs) absorb(sum, *std::exchange(partials_, {}));
  if (repairs_ && !by_partials) absorb(sum, *repairs_);
  // If a partial was damaged, or had somebody twice, they are all gone now and repairs must do.
  if (!sum || !(roster.is_exact() || sum->is_sound(roster))) return {};
  *this = {};
  needed_repairs_ = !by_partials;
  return sum;
}

std::vector<int> Tally::missing(const Roster& roster, int leader, bool doubting) const {
  auto lacking =
      roster.missing(marks_of(partials_) + roster.mark(leader), count_of(partials_) + 1, leader);
  const auto is_lacking = [&](int rank) { return lacking && has(*lacking, rank); };
  if (!lacking || (doubting && !roster.is_exact()) ||
      !std::all_of(repairers_.begin(), repairers_.end(), is_lacking)) {
    lacking.emplace(roster.size());
    std::iota(lacking->begin(), lacking->end(), 0);
  }
  const auto is_in = [&](int rank) { return rank == leader || has(repairers_, rank); };
  lacking->erase(std::remove_if(lacking->begin(), lacking->end(), is_in), lacking->end());
  std::sort(lacking->begin(), lacking->end());
  return *lacking;
}

}  // namespace wiresum
