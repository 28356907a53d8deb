#include "detector.hpp"

#include <algorithm>
#include <sstream>
#include <utility>

namespace wiresum {
namespace {

using namespace std::chrono_literals;

// What a third rank sent before a peer departed may take this long to arrive, and can spare a call
// from needing that peer. It covers one retransmission, for which Linux waits at least 200 ms.
constexpr Time kGrace = 500ms;

// News of progress passes one waiting rank with each probe. So a chain of up to about this many
// ranks can wait for one that is busy, and none of them times out.
constexpr int kProbesPerTimeout = 16;

// No title of ours is longer, and a timeout must fit a frame with one from every rank.
constexpr size_t kLongestTitle = 256;

std::string in_seconds(Time time) {
  std::ostringstream text;
  text << std::chrono::duration<double>(time).count();
  return text.str();
}

}  // namespace

std::string late_stream(Time timeout) {
  return "its CUDA stream did not reach the call within the timeout of " + in_seconds(timeout) +
         " s";
}

std::optional<Outcome> TriggerWatch::check(uint64_t value, Time active, Time timeout, Time now) {
  moved_ = std::exchange(seen_, value) != value ? now : std::max(moved_, active);
  if (now < moved_ + timeout) return {};
  return Outcome{
      Status::kStalled, {}, {std::to_string(wanted_), std::to_string(value), in_seconds(timeout)}};
}

void Detector::leaving(int peer, Time now) {
  Presence& presence = peers_.at(peer).presence;
  presence = presence <= kLeaving ? kLeaving : kLeft;
  departed_.emplace(peer, now);
}

void Detector::disconnected(int peer, Time now) {
  Presence& presence = peers_.at(peer).presence;
  presence = presence == kLeaving || presence == kLeft ? kLeft : kDead;
  departed_.emplace(peer, now);
}

const CallSummary* Detector::made(const Call& call) {
  if (!latest_.read(call)) return nullptr;
  latest_.number = ++(latest_.kind == CallKind::kCollective ? collectives_ : other_calls_);
  return &latest_;
}

void Detector::all_made(uint64_t call, const std::string& digest, Time now) {
  made_by_all_.number = call + 1;
  made_by_all_.digest.assign(digest);
  made_by_all_at_ = now;
}

void Detector::answer(const Frame& probe, std::optional<Time> moved, Time now) {
  Bytes body;
  append_number(body, (now - moved.value_or(active_)).count());
  append_text(body, latest_.number != 0 ? latest_.numbered_title() : "");
  const FrameKind kind = moved ? FrameKind::kPresent : FrameKind::kAbsent;
  mailbox_.send(probe.peer, kind, probe.header.call, probe.header.index, std::move(body));
}

// Progress is dated back from when the probe left, not from when its answer came. So it can only
// seem older than it is, and ranks that wait for each other cannot keep it fresh.
void Detector::take_answer(const Frame& frame, Time now) {
  const auto [size, kind, call, stamp, check] = frame.header;
  const Time sent(std::min<uint64_t>(stamp, now.count()));
  BodyReader reader(frame.body);
  const Time progress = sent - Time(std::min<uint64_t>(reader.number(), sent.count()));
  Peer& peer = peers_.at(frame.peer);
  peer.latest_call = reader.text().substr(0, kLongestTitle);
  peer.answered = std::max(peer.answered, sent);
  active_ = std::max(active_, progress);
  if (call == kPointToPoint) peer.moved = std::max(peer.moved, progress);
  const auto found = probings_.find({call, kAnyRank});
  if (found == probings_.end()) return;
  Probing& probing = found->second;
  probing.progress = std::max(probing.progress, progress);
  Time& answered = kind == FrameKind::kPresent ? probing.present[frame.peer] : probing.absence;
  answered = std::max(answered, sent);
}

Outcome Detector::loss_of(int peer) const {
  const char* cause = peers_.at(peer).presence != kDead
                          ? "it closed its communicator without making this call"
                          : "its connection ended";
  return {Status::kPeerLost, {peer}, {cause}};
}

std::optional<Outcome> Detector::obstacle(int peer, bool sending) const {
  if (peer != kAnyRank) {
    const Presence presence = peers_.at(peer).presence;
    if (presence == kHere || (presence == kLeaving && sending)) return {};
    return loss_of(peer);
  }
  if (departed_.empty() || departed_.size() < peers_.size() - 1) return {};
  return loss_of(first_dead().value_or(departed_.begin()->first));
}

std::optional<int> Detector::first_dead() const {
  for (const auto& [peer, departed] : departed_) {
    if (peers_[peer].presence == kDead) return peer;
  }
  return {};
}

// No collective ends anywhere before every rank has begun it. So a rank that departed while this
// one, or another, had yet to begin has left its part undone.
std::optional<Outcome> Detector::check(const Running& collective, Wait wait, Time now) {
  const Subject subject{collective.call, kAnyRank};
  wait.since = std::max(wait.since, collective.moved);
  std::optional<Outcome> timeout = check_silence(subject, wait, now);
  for (const auto& [peer, departed] : departed_) {
    if (departed <= collective.began || collective.surely_needs(peer)) return loss_of(peer);
    if (const Time due = departed + std::min(kGrace, wait.timeout / 2); now < due) {
      next_check_ = std::min(next_check_, due);
      continue;
    }
    const Probing& probing = probings_[subject];
    if (collective.needs(peer) || probing.absence >= departed) return loss_of(peer);
    if (!collective.all_began && probing.sent < departed) probe(subject, now);
  }
  return timeout;
}

std::optional<Outcome> Detector::check(int peer, bool sending, Wait wait, Time now) {
  if (auto loss = obstacle(peer, sending)) return loss;
  const Subject subject{kPointToPoint, peer};
  for (const int rank : ranks_of(subject)) wait.since = std::max(wait.since, peers_[rank].moved);
  return check_silence(subject, wait, now);
}

std::optional<Outcome> Detector::check_silence(Subject subject, Wait wait, Time now) {
  const Time interval = wait.timeout / kProbesPerTimeout;
  next_check_ = wait.since + interval;
  if (now < next_check_) return {};

  const Probing& probing = probings_[subject];
  const Time quiet = std::max(wait.since, probing.progress);
  if (now >= probing.sent + interval) probe(subject, now);
  next_check_ = probing.sent + interval;
  // Even if this rank was suspended, a probe of this silence must have had time to be answered.
  if (probing.sent_before <= quiet) return {};
  next_check_ = std::min(next_check_, quiet + wait.timeout);
  if (now < quiet + wait.timeout) return {};

  if (const auto dead = first_dead(); dead && subject.second == kAnyRank) return loss_of(*dead);
  // It names those who have not said lately that they are in the call.
  const Time lately = std::min(probing.sent_before, now - wait.timeout / 2);
  Outcome timeout{
      Status::kTimeout, not_present_since(subject, probing, lately), {in_seconds(wait.timeout)}};
  for (const int rank : timeout.ranks) timeout.notes.push_back(whereabouts(rank, lately));
  return timeout;
}

// The latest probe's answers may still be on their way, so this goes by the one before.
std::vector<int> Detector::absent_from(uint64_t call) const {
  const auto found = probings_.find({call, kAnyRank});
  if (found == probings_.end() || found->second.sent_before == Time::zero()) return {};
  return not_present_since(found->first, found->second, found->second.sent_before);
}

std::vector<int> Detector::not_present_since(Subject subject, const Probing& probing,
                                             Time since) const {
  std::vector<int> ranks;
  for (const int rank : ranks_of(subject)) {
    const auto found = probing.present.find(rank);
    if (found == probing.present.end() || found->second < since) ranks.push_back(rank);
  }
  return ranks;
}

// It follows the names of one or more ranks in a sentence.
std::string Detector::whereabouts(int peer, Time lately) const {
  const std::string& told = peers_[peer].latest_call;
  const Time answered = peers_[peer].answered;
  if (answered >= lately) return told.empty() ? "made no call yet" : "last made " + told;
  const bool goes_by_others =
      made_by_all_.number != 0 && (told.empty() || answered < made_by_all_at_);
  const std::string known = goes_by_others ? made_by_all_.numbered_title() : told;
  return known.empty() ? "did not answer" : "did not answer, and had last been seen in " + known;
}

void Detector::probe(Subject subject, Time now) {
  Probing& probing = probings_[subject];
  probing.sent_before = std::exchange(probing.sent, now);
  for (const int rank : ranks_of(subject)) {
    mailbox_.send(rank, FrameKind::kProbe, subject.first, now.count());
  }
}

std::vector<int> Detector::ranks_of(Subject subject) const {
  if (subject.second != kAnyRank) return {subject.second};
  std::vector<int> ranks;
  for (int rank = 0; rank < int(peers_.size()); ++rank) {
    if (rank != rank_ && departed_.count(rank) == 0) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace wiresum
