#include "trace.hpp"

#include <charconv>

#include "spinner.hpp"

namespace wiresum {
namespace {

using namespace std::chrono_literals;

// A write takes tens of microseconds. So after a burst of writes there is one in each interval, and
// a rank that is killed loses only the calls that ended within that time of each other.
constexpr Time kWriteInterval = 20ms;
constexpr int kBurstOfWrites = 64;

// A call that takes this long always has a slice. Of shorter ones a burst has, and then a sample.
constexpr Time kShortCall = 200us;
constexpr Time kShortCallInterval = 1ms;
constexpr int kBurstOfShortCalls = 2'000;

// This lane is never free for a call of its own.
constexpr size_t kFloodLane = 0;

constexpr std::string_view kTail = "\n]\n";

// The first word of a digest is the collective's name.
std::string_view slice_name(const CallSummary& call) {
  if (call.kind == CallKind::kSend) return "send";
  if (call.kind == CallKind::kReceive) return "recv";
  return call.digest.view().substr(0, call.digest.view().find_first_of(" :"));
}

// A call's slice leaves out its time in the queue, where it lies behind any number of others.
Time start_of(const RecordedCall& call, const PhaseTimes& phases) {
  for (const Phase first : {Phase::kOpening, Phase::kMoving}) {
    if (phases[size_t(first)] != Time::zero()) return phases[size_t(first)];
  }
  return call.began;
}

}  // namespace

Trace::Trace(int file, int process)
    : file_(file),
      process_(R"(","pid":)" + std::to_string(process)),
      epoch_(std::chrono::system_clock::now().time_since_epoch() - monotonic()),
      tail_at_(lseek(file, 0, SEEK_CUR)),
      lanes_{kNever},
      short_calls_(kBurstOfShortCalls, kShortCallInterval),
      writes_(kBurstOfWrites, kWriteInterval) {
  write();
}

void Trace::add_call(const RecordedCall& call, const PhaseTimes& phases) {
  const Time start = start_of(call, phases);
  const bool is_brief = call.state == RecordedCall::kDone && call.ended - start < kShortCall;
  if (is_brief && !short_calls_.allows(call.ended)) return count(call, start);
  const size_t lane = lane_for(start);
  lanes_.resize(std::max(lanes_.size(), lane + 1));
  lanes_[lane] = call.ended;
  append_call(call, phases, lane);
}

void Trace::add_repairs(const Counters& counters) {
  const uint64_t repairs = counters.repairs - counted_.repairs;
  const uint64_t requests = counters.requests - counted_.requests;
  const uint64_t queries = counters.queries - counted_.queries;
  if (repairs + requests + queries == 0) return;
  counted_ = counters;
  begin_event("repair", "i", kFloodLane + 1, monotonic());
  append_field(R"(,"s":"t","args":{"repairs":)", repairs);
  append_field(R"(,"requests":)", requests);
  append_field(R"(,"queries":)", queries);
  unwritten_ += "}}";
}

void Trace::write_if_cheap(Time now) {
  if (is_behind() && writes_.allows(now)) write();
}

void Trace::write(const RecordedCall* unfinished, const PhaseTimes& phases) {
  if (flood_.calls > 0) append_flood();
  const auto lasting = off_t(unwritten_.size());
  if (unfinished) append_call(*unfinished, phases, lane_for(start_of(*unfinished, phases)));
  unwritten_ += kTail;
  // Spaces cover what a longer tail has left.
  unwritten_.resize(std::max(unwritten_.size(), size_t(size_ - tail_at_)), ' ');
  for (size_t done = 0; done < unwritten_.size() && error_ == 0;) {
    const ssize_t wrote =
        pwrite(file_.get(), &unwritten_[done], unwritten_.size() - done, tail_at_ + off_t(done));
    if (wrote >= 0) {
      done += wrote;
    } else if (errno != EINTR) {
      error_ = errno;
      // The old tail's place is still there on a full disk, so the file can be left whole.
      if (pwrite(file_.get(), kTail.data(), kTail.size(), tail_at_) > 0) {
        std::ignore = ftruncate(file_.get(), tail_at_ + off_t(kTail.size()));
      }
    }
  }
  size_ = tail_at_ + off_t(unwritten_.size());
  tail_at_ += lasting;
  unwritten_.clear();
}

void Trace::count(const RecordedCall& call, Time start) {
  if (flood_.calls++ == 0) flood_.from = std::max(start, flood_.to);  // slices must not overlap
  flood_.bytes += call.summary.bytes;
  flood_.to = call.ended;
}

void Trace::append_flood() {
  begin_slice("short calls", kFloodLane, flood_.from, flood_.to);
  append_field(R"(,"args":{"calls":)", std::exchange(flood_.calls, 0));
  append_field(R"(,"bytes":)", std::exchange(flood_.bytes, 0));
  unwritten_ += "}}";
}

size_t Trace::lane_for(Time began) const {
  const auto is_free = [began](Time from) { return from <= began; };
  return std::find_if(lanes_.begin(), lanes_.end(), is_free) - lanes_.begin();
}

void Trace::append_call(const RecordedCall& call, const PhaseTimes& phases, size_t lane) {
  constexpr std::string_view kStates[] = {"", "under way", "done", "failed"};
  const CallSummary& summary = call.summary;
  const Time start = start_of(call, phases);
  begin_slice(slice_name(summary), lane, start, call.ended);
  append_field(R"(,"args":{"number":)", summary.number);
  append_field(R"(,"bytes":)", summary.bytes);
  append_field(R"(,"repairs":)", call.repairs);
  append_field(R"(,"queued_us":)", (start - call.began) / 1us);
  unwritten_ += R"(,"call":")";
  summary.kind == CallKind::kCollective ? append_plain(summary.digest.view())
                                        : append_plain(summary.title());
  unwritten_ += R"(","algorithm":")";
  append_plain(summary.algorithm.view());
  unwritten_.append(R"(","state":")").append(kStates[call.state]).append(R"("}})");

  for (size_t phase = 0; phase < kPhases; ++phase) {
    if (phases[phase] == Time::zero()) continue;
    const auto* next = std::find_if(phases.begin() + phase + 1, phases.end(),
                                    [](Time entered) { return entered != Time::zero(); });
    const Time end = next != phases.end() ? *next : call.ended;
    // A viewer could not tell which slice one without a length belongs under.
    if (microseconds(end) == microseconds(phases[phase])) continue;
    begin_slice(name_of(Phase(phase)), lane, phases[phase], end);
    unwritten_ += '}';
  }
}

void Trace::begin_event(std::string_view name, std::string_view type, size_t lane, Time at) {
  unwritten_ += ",\n{\"name\":\"";
  append_plain(name);
  unwritten_.append(R"(","ph":")").append(type).append(process_);
  append_field(R"(,"tid":)", lane + 1);
  append_field(R"(,"ts":)", microseconds(at));
}

void Trace::begin_slice(std::string_view name, size_t lane, Time from, Time to) {
  begin_event(name, "X", lane, from);
  append_field(R"(,"dur":)", microseconds(to) - microseconds(from));
}

void Trace::append_field(std::string_view opening, uint64_t number) {
  std::array<char, 20> digits{};
  const char* end = std::to_chars(digits.begin(), digits.end(), number).ptr;
  unwritten_.append(opening).append(digits.data(), end - digits.data());
}

// Our texts are plain ASCII, so whatever JSON would have to escape is only replaced.
void Trace::append_plain(std::string_view text) {
  const auto is_special = [](uint8_t letter) {
    return letter < ' ' || letter > '~' || letter == '"' || letter == '\\';
  };
  unwritten_ += text;
  std::replace_if(unwritten_.end() - ptrdiff_t(text.size()), unwritten_.end(), is_special, '?');
}

// Viewers read times as doubles, in which a fraction of a microsecond since 1970 would be rounded,
// and a phase could then stick out of its call.
uint64_t Trace::microseconds(Time time) const { return (time + epoch_) / 1us; }

}  // namespace wiresum
