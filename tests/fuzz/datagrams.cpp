// For libFuzzer: a host in a sum, and a reducer. No datagram may throw, or end the call in error.
#include <fuzzer/FuzzedDataProvider.h>

#include <cassert>

#include "core.hpp"
#include "reducer.hpp"

namespace wiresum {
namespace {

using namespace std::chrono_literals;

constexpr int kHosts = 3;
constexpr size_t kWords = 2;
constexpr size_t kCount = 700;
constexpr uint16_t kLongestDatagram = 200;
constexpr size_t kReducerMemory = 3000;

constexpr uint64_t kJob = 0;

const auto kRoster = std::make_shared<const Roster>(kJob, std::vector<uint32_t>(kHosts));

Job job_of(int rank, bool at_reducers) {
  Job job;
  job.rank = rank;
  job.roster = kRoster;
  job.addresses = {1, 2, 3};
  job.leaders = {0, 1, 2};
  job.words = kWords;
  job.flow = {1, 1, 1, 3, 5, 2, 8, 512, 100us, 1ms, 0ms, 1ms};
  if (at_reducers) {
    job.reducers = {{8, 1}, {9, 1}};
    job.reducer_weights = {1, 0.5};
    job.longest_datagram = kLongestDatagram;
  } else {
    job.leaves = {7, 7, 8};
    job.expected = {0, 0, 0};
  }
  return job;
}

Collective call_of(FuzzedDataProvider& input, Bytes& memory, bool at_reducers) {
  const auto dtype = Dtype(input.ConsumeIntegralInRange(0, int(Dtype::kFloat64)));
  const Action action = input.PickValueInArray(
      {Action::kNetworkAllreduce, Action::kNetworkReduce, Action::kNetworkBroadcast});
  const bool narrow = size_of(dtype) == 2 && input.ConsumeBool();
  const Encoding encoding = narrow ? Encoding::kNarrowLanes : Encoding::kLanes;
  const Codec& codec = codec_for(encoding, dtype);
  memory.assign(kCount * size_of(dtype), input.ConsumeIntegral<uint8_t>());

  const Span source{kInput, 0, kCount};
  const Span target{kOutput, 0, kCount};
  const Span summary{kScratch, 0, codec.summary_length(kCount)};
  const int divisor = input.ConsumeBool() ? kHosts : 1;
  const auto schedule = std::make_shared<Schedule>();
  schedule->steps = {
      {Action::kSummarize, 0, source, {}, summary, Combine::kReplace, 1, 0, 1, 0},
      {Action::kNetworkMaximum, 0, summary, summary, {}, Combine::kReplace, 1, 0, 1, 0},
      {action, 0, source, target, summary, Combine::kReplace, divisor, 0, 1, 0}};
  schedule->scratches = {{codec.summary_dtype(), summary.count}};
  schedule->encoding = encoding;
  schedule->at_reducers = at_reducers;
  schedule->derive();
  return {"", schedule, {memory, dtype}, {memory, dtype}, false, {}, input.ConsumeBool()};
}

// Chance would never pass the check, so it is sealed. It may be damaged after that.
Bytes datagram_of(FuzzedDataProvider& input) {
  const auto byte = [&] { return input.ConsumeIntegral<uint8_t>(); };
  Header header;
  header.magic = input.ConsumeBool() ? kSwitchMagic : kReducerMagic;
  header.sequence = input.ConsumeBool() ? input.ConsumeIntegral<uint32_t>() : byte() % 32;
  header.contributors = byte() % 16;
  header.count = __builtin_popcountll(header.contributors);
  header.kind = Kind(byte() % 12);
  header.shape = shape_of(Operation(byte() % 4), byte() % (kWords + 2));
  header.uplink = byte();
  header.flags = byte();
  header.number = input.ConsumeIntegral<uint16_t>();
  header.ports = input.ConsumeIntegral<uint64_t>();
  Packet packet(header);
  std::fill_n(packet.payload(), header.words() * kWordBytes, byte());
  input.ConsumeData(packet.payload(), header.words() > 0 ? byte() % 32 : 0);
  packet.seal(*kRoster);

  Bytes datagram = std::move(packet).bytes();
  if (input.ConsumeBool()) datagram[byte() % datagram.size()] ^= byte();
  if (input.ConsumeBool()) datagram.resize(input.ConsumeIntegralInRange(0, 9000));
  datagram.shrink_to_fit();
  return datagram;
}

void run(FuzzedDataProvider input) {
  Bytes memory;
  const int rank = input.ConsumeIntegralInRange(0, kHosts - 1);
  const bool at_reducers = input.ConsumeBool();
  Core core(rank, kHosts, 1h, {job_of(rank, false), job_of(rank, true)});
  Reducer reducer(kReducerMemory);
  for (uint32_t host = 0; host < kHosts; ++host) {
    reducer.admit({host, 1, 1, kLongestDatagram}, kJob, int(host), kHosts);
  }
  core.submit(0, call_of(input, memory, at_reducers), 1s);
  for (Time now = 1s; input.remaining_bytes() > 0; now += input.ConsumeBool() ? 5ms : 0ms) {
    core.advance(now);
    core.datagrams().clear();
    Outbox pieces;
    const uint16_t longest = input.ConsumeBool() ? kLongestDatagram : 0xffff;
    post(pieces, {0, 0, 1, longest}, datagram_of(input));
    for (auto& [to, bytes, yields] : pieces) {
      if (!bytes.empty() && input.ConsumeBool())
        bytes[input.ConsumeIntegral<uint8_t>() % bytes.size()] ^= input.ConsumeIntegral<uint8_t>();
      core.receive(bytes.data(), bytes.size(), now);
      Outbox answers;
      reducer.receive({input.ConsumeIntegralInRange(0U, 3U), 1}, bytes.data(), bytes.size(), now,
                      answers);
      assert(reducer.slot_bytes() <= kReducerMemory);
    }
  }
  for (const auto& [ticket, outcome] : core.outcomes()) assert(outcome.status == Status::kDone);
}

}  // namespace
}  // namespace wiresum

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  wiresum::run({data, size});
  return 0;
}
