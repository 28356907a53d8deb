#include "summary.hpp"

#include <numeric>

namespace wiresum {
namespace {

void read_collective(const Collective& call, CallKind kind, CallSummary& summary) {
  summary.kind = kind;
  summary.digest.assign(call.digest);
  summary.algorithm.assign(call.schedule->algorithm);
  // An alltoallv's tensors may be longer than what it moves.
  const auto& counts = call.counts;
  const auto middle = counts.begin() + ptrdiff_t(counts.size() / 2);
  summary.inputs =
      counts.empty() ? call.input.count() : std::accumulate(counts.begin(), middle, 0UL);
  summary.outputs =
      counts.empty() ? call.output.count() : std::accumulate(middle, counts.end(), 0UL);
  summary.bytes = std::max(call.input.bytes(), call.output.bytes());
}

template <typename End>
void read_transfer(const End& end, std::string_view digest, CallSummary& summary) {
  summary.kind = end.sending ? CallKind::kSend : CallKind::kReceive;
  summary.digest.assign(digest);
  summary.algorithm.assign({});
  summary.inputs = end.sending ? end.tensor.count() : 0;
  summary.outputs = end.sending ? 0 : end.tensor.count();
  summary.bytes = end.tensor.bytes();
  summary.peer = end.peer;
  summary.tag = end.tag;
}

}  // namespace

bool CallSummary::read(const Call& call) {
  if (const auto* collective = std::get_if<Collective>(&call)) {
    read_collective(*collective, CallKind::kCollective, *this);
  } else if (const auto* start = std::get_if<CollectiveStart>(&call)) {
    read_collective(start->request->call, CallKind::kPersistent, *this);
  } else if (const auto* transfer = std::get_if<Transfer>(&call)) {
    read_transfer(*transfer, transfer->digest, *this);
  } else if (const auto* each = std::get_if<TransferStart>(&call)) {
    read_transfer(*each->request, {}, *this);
  } else {
    return false;
  }
  return true;
}

std::string CallSummary::title() const {
  std::string text(digest.view());
  if (kind == CallKind::kCollective) return text;
  if (kind == CallKind::kPersistent) return "persistent " + text;
  const bool sends = kind == CallKind::kSend;
  const std::string verb = sends ? "send of " : "recv of ";
  // Only a plain transfer has a digest, since a persistent one was checked when it was matched.
  text = text.empty() ? "persistent " + verb + std::to_string(bytes) + " bytes" : verb + text;
  text += sends ? " to " : " from ";
  text += peer == kAnyRank ? "any rank" : "rank " + std::to_string(peer);
  return tag == 0 ? text : text + ", tag=" + std::to_string(tag);
}

std::string CallSummary::numbered_title() const {
  if (kind != CallKind::kCollective) return "a " + title();
  return "collective " + std::to_string(number) + " (" + title() + ")";
}

}  // namespace wiresum
