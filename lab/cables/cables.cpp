#include "cables.hpp"

#include <poll.h>

#include <algorithm>
#include <numeric>

namespace cables {
namespace {

using namespace std::chrono_literals;

constexpr size_t kTurn = 64;  // frames from one end before the next has its turn

constexpr std::chrono::nanoseconds kLongestSleep = 100ms;
constexpr size_t kMostSpare = 1024;

// A long delay on a fast link holds up to half a GiB. Beyond that, frames are lost.
constexpr size_t kMostHeld = 60'000;

}  // namespace

Cables::Cables(const std::vector<std::pair<std::string, std::string>>& pairs, int send_buffer,
               uint64_t seed)
    : random_(seed) {
  for (const auto& [one, other] : pairs) {
    ends_.emplace_back(one, send_buffer);
    ends_.emplace_back(other, send_buffer);
  }
  thread_ = std::thread([this] { run(); });
}

Cables::~Cables() {
  stopping_ = true;
  thread_.join();
}

int Cables::apply(const Effect& effect, const std::vector<std::string>& entries) {
  const std::lock_guard lock(mutex_);
  Effect& kept = effects_[handles_] = effect;
  for (End& end : ends_) {
    if (std::count(entries.begin(), entries.end(), end.name) != 0) end.effects[handles_] = &kept;
  }
  return handles_++;
}

uint64_t Cables::lift(int handle) {
  const std::lock_guard lock(mutex_);
  for (End& end : ends_) end.effects.erase(handle);
  const auto lifted = effects_.extract(handle);
  return lifted ? lifted.mapped().touched : 0;
}

std::map<std::string, uint64_t> Cables::overruns() {
  std::map<std::string, uint64_t> counts;
  for (End& end : ends_) counts[end.name] = end.overruns += end.interface.take_overruns();
  return counts;
}

void Cables::run() {
  std::vector<pollfd> polled;
  for (const End& end : ends_) end.interface.add_to(polled);

  while (!stopping_) {
    const auto due = held_.empty() ? kLongestSleep : held_.begin()->first - Clock::now();
    const timespec limit{0, std::clamp(due, 0ns, kLongestSleep).count()};
    ppoll(polled.data(), polled.size(), &limit, nullptr);
    softswitch::clear_errors(polled);
    for (size_t i = 0; i < ends_.size(); ++i) {
      softswitch::Interface& interface = ends_[i].interface;
      for (size_t left = kTurn; left > 0; --left) {
        const auto waited = interface.waited();
        if (!waited) break;
        interface.receive(1, [&](const uint8_t* bytes, size_t size, bool) {
          Frame frame = spare_.empty() ? Frame() : std::move(spare_.back());
          if (!spare_.empty()) spare_.pop_back();
          frame.assign(bytes, bytes + size);
          carry(i, std::move(frame), Clock::now() - *waited);
        });
      }
    }
    release_due();
    for (End& end : ends_) flush(end);
  }
}

// A frame is held from when it came, and not from when this thread had time for it.
void Cables::carry(size_t entry, Frame frame, Clock::time_point came) {
  Fate fate;
  if (const std::lock_guard lock(mutex_); !ends_[entry].effects.empty()) {
    fate = impair(ends_[entry].effects, frame, frame.size(), random_);
  }
  const auto pass_on = [&](Frame copy) {
    if (fate.hold == 0s) {
      ends_[entry ^ 1].leaving.push_back(std::move(copy));
    } else if (held_.size() < kMostHeld) {
      held_.emplace(came + std::chrono::round<Clock::duration>(fate.hold),
                    Held{entry ^ 1, std::move(copy)});
    } else {
      ++ends_[entry].overruns;
    }
  };
  for (int copy = 1; copy < fate.copies; ++copy) pass_on(frame);
  if (fate.copies > 0) pass_on(std::move(frame));
}

void Cables::release_due() {
  const auto later = held_.upper_bound(Clock::now());
  for (auto each = held_.begin(); each != later; each = held_.erase(each)) {
    ends_[each->second.exit].leaving.push_back(std::move(each->second.frame));
  }
}

// Sending wakes the receiver, which may take this thread's processor. So frames leave together, and
// the further behind the thread is, the less each costs it.
void Cables::flush(End& end) {
  if (end.leaving.empty()) return;
  std::vector<iovec> frames;
  frames.reserve(end.leaving.size());
  for (Frame& frame : end.leaving) frames.push_back({frame.data(), frame.size()});
  std::vector<uint64_t> origins(frames.size());  // all differ, so that none are joined
  std::iota(origins.begin(), origins.end(), 0);
  end.interface.send(frames.data(), origins.data(), frames.size());
  for (Frame& frame : end.leaving) {
    if (spare_.size() < kMostSpare) spare_.push_back(std::move(frame));
  }
  end.leaving.clear();
}

}  // namespace cables
