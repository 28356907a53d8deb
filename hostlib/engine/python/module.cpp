// wiresum._engine. Times are seconds here, and schedules and jobs are read from named tuples.
#include <numeric>

#include "binding.hpp"
#include "engine.hpp"

namespace wiresum {
namespace {

size_t extent(const Collective& call, size_t buffer) {
  const std::optional<DeferredPlan>& deferred_plan = call.schedule->deferred_plan;
  if (!deferred_plan) return call.schedule->extents.at(buffer);
  const auto ranks = ptrdiff_t(call.counts.size() / 2);
  const auto first = call.counts.begin() + (buffer == kInput ? 0 : ranks);
  return deferred_plan->parts * std::accumulate(first, first + ranks, size_t{0});
}

// A collective but for its arrays. Python keeps one for each plan.
class Prepared {
 public:
  Prepared(std::string digest, const Compiled& compiled, Dtype dtype, std::vector<uint64_t> counts,
           bool closing_round)
      : digest_(std::move(digest)),
        schedule_(compiled.schedule),
        dtype_(dtype),
        counts_(std::move(counts)),
        closing_round_(closing_round) {}

  // For a call in place, both may be the address of as many elements as the schedule takes.
  Collective on(nb::handle input, nb::handle output, bool copy_input) const {
    Tensor source = PyLong_Check(input.ptr()) ? at_address(input) : to_tensor(input, dtype_);
    Tensor target = output.is(input) ? source : to_tensor(output, dtype_);
    Collective call{digest_, schedule_, std::move(source), std::move(target), copy_input, counts_};
    call.closing_round = closing_round_;
    if (call.input.count() < extent(call, kInput) || call.output.count() < extent(call, kOutput)) {
      throw std::invalid_argument("the schedule reaches beyond a tensor");
    }
    return call;
  }

 private:
  Tensor at_address(nb::handle address) const {
    return Tensor::flat(PyLong_AsVoidPtr(address.ptr()), dtype_, schedule_->extents[kInput]);
  }

  std::string digest_;
  std::shared_ptr<const Schedule> schedule_;
  Dtype dtype_;
  std::vector<uint64_t> counts_;
  bool closing_round_;
};

// A call that succeeds in time is struck from `unfinished` here, where no interrupt can prevent it.
bool run(Engine& engine, const nb::int_& ticket, const Prepared& prepared, nb::handle input,
         nb::handle output, bool copy_input, Time timeout,
         const nb::typed<nb::dict, int, nb::any>& unfinished) {
  Collective call = prepared.on(input, output, copy_input);
  const auto number = nb::cast<uint64_t>(ticket);
  {
    const WithoutGil without_gil;
    if (!engine.run(number, std::move(call), timeout)) return false;
  }
  nb::del(unfinished[ticket]);
  return true;
}

// What Python submits itself. The other calls come from queues.
using PlainCall = std::variant<Collective, Transfer>;

Call to_call(PlainCall call) {
  return std::visit([](auto& each) { return Call(std::move(each)); }, call);
}

Transfer to_transfer(std::string digest, Dtype dtype, nb::handle array, bool sending, int peer,
                     uint64_t tag) {
  return {std::move(digest), to_tensor(array, dtype), sending, peer, tag};
}

nb::typed<nb::dict, nb::str, int> to_stats(const Counters& counters, int window) {
  nb::dict stats;
  stats["bytes_sent"] = counters.bytes_sent;
  stats["bytes_received"] = counters.bytes_received;
  stats["bytes_shared"] = counters.bytes_shared;
  stats["blocks"] = counters.blocks;
  stats["requests"] = counters.requests;
  stats["queries"] = counters.queries;
  stats["repairs"] = counters.repairs;
  stats["collisions"] = counters.collisions;
  stats["restorations"] = counters.restorations;
  stats["discarded"] = counters.discarded;
  stats["window"] = window;
  return stats;
}

// They may come from a peer, so they need not be UTF-8.
List<nb::str> notes_of(const Outcome& outcome) {
  nb::list notes;
  for (const std::string& note : outcome.notes) {
    notes.append(nb::bytes(note.data(), note.size()).attr("decode")("utf-8", "replace"));
  }
  return notes;
}

void bind_vocabulary(nb::module_& module) {
  nb::enum_<Dtype>(module, "Dtype")
      .value("int8", Dtype::kInt8)
      .value("int16", Dtype::kInt16)
      .value("int32", Dtype::kInt32)
      .value("int64", Dtype::kInt64)
      .value("uint8", Dtype::kUint8)
      .value("uint16", Dtype::kUint16)
      .value("uint32", Dtype::kUint32)
      .value("uint64", Dtype::kUint64)
      .value("float16", Dtype::kFloat16)
      .value("bfloat16", Dtype::kBfloat16)
      .value("float32", Dtype::kFloat32)
      .value("float64", Dtype::kFloat64)
      .value("int128", Dtype::kInt128);
  nb::enum_<Combine>(module, "Combine")
      .value("REPLACE", Combine::kReplace)
      .value("SUM", Combine::kSum)
      .value("PRODUCT", Combine::kProduct)
      .value("MIN", Combine::kMin)
      .value("MAX", Combine::kMax)
      .value("AND", Combine::kAnd)
      .value("OR", Combine::kOr)
      .value("XOR", Combine::kXor);
  nb::enum_<Action>(module, "Action")
      .value("COPY", Action::kCopy)
      .value("SEND", Action::kSend)
      .value("RECEIVE", Action::kReceive)
      .value("AGREE", Action::kAgree)
      .value("SUMMARIZE", Action::kSummarize)
      .value("POST", Action::kPost)
      .value("BARRIER", Action::kBarrier)
      .value("FETCH", Action::kFetch)
      .value("REDUCE", Action::kReduce)
      .value("NETWORK_MAXIMUM", Action::kNetworkMaximum)
      .value("NETWORK_ALLREDUCE", Action::kNetworkAllreduce)
      .value("NETWORK_REDUCE", Action::kNetworkReduce)
      .value("NETWORK_BROADCAST", Action::kNetworkBroadcast);
  nb::enum_<Status>(module, "Status")
      .value("DONE", Status::kDone)
      .value("MISMATCH", Status::kMismatch)
      .value("UNPAIRED", Status::kUnpaired)
      .value("PEER_LOST", Status::kPeerLost)
      .value("TIMEOUT", Status::kTimeout)
      .value("UNREADY", Status::kUnready)
      .value("STALLED", Status::kStalled)
      .value("FAILED_STEP", Status::kFailedStep)
      .value("BROKEN", Status::kBroken);
  nb::class_<Outcome>(module, "Outcome")
      .def(nb::init<Status, std::vector<int>, std::vector<std::string>>())
      .def_ro("status", &Outcome::status)
      .def_ro("ranks", &Outcome::ranks)
      .def_prop_ro("notes", &notes_of);
  bind_schedules(module);
  const nb::class_<Collective> collective(module, "Collective");
  nb::class_<Prepared>(module, "Prepared")
      .def(nb::init<std::string, const Compiled&, Dtype, std::vector<uint64_t>, bool>())
      .def("on", &Prepared::on, "input"_a.none(), "output"_a.none(), "copy_input"_a);
  nb::class_<Transfer>(module, "Transfer").def(nb::new_(&to_transfer));
  module.def("size_of", &size_of);
  bind_lanes(module);
  module.attr("ANY_RANK") = kAnyRank;
  module.attr("ARENA_HALF") = Arena::kHalfBytes;
  module.attr("MOST_ARENA_RANKS") = Arena::kMostRanks;
  module.def("arena_bytes", &Arena::bytes_for);
}

void bind_engine(nb::module_& module) {
  const auto without_gil = nb::call_guard<WithoutGil>();
  nb::class_<Engine>(module, "Engine")
      .def(
          "__init__",
          [](Engine* engine, int rank, const std::vector<Link>& links, int datagrams, Time timeout,
             nb::handle job, int arena, nb::handle reducers) {
            new (engine)
                Engine(rank, links, datagrams, timeout, {to_job(job), to_job(reducers)}, arena);
          },
          "rank"_a, "links"_a, "datagrams"_a, "timeout"_a, "job"_a.none(), "arena"_a = -1,
          "reducers"_a.none() = nb::none())
      .def("record_in", &Engine::record_in, "record"_a, "trace"_a, "process"_a, without_gil)
      .def("trace_error", &Engine::trace_error)
      .def("run", &run, "ticket"_a, "prepared"_a, "input"_a.none(), "output"_a.none(),
           "copy_input"_a, "timeout"_a, "unfinished"_a)
      .def(
          "submit",
          [](Engine& engine, uint64_t ticket, PlainCall call) {
            Batch batch;
            batch.emplace_back(ticket, to_call(std::move(call)));
            engine.submit(std::move(batch), {});
          },
          without_gil)
      .def("wait", &Engine::wait, without_gil)
      .def("set_timeout", &Engine::set_timeout)
      .def("override_timeout", &Engine::override_timeout, "timeout"_a.none())
      // Into the caller's dict, since an interrupt could take a returned value away.
      .def("move_outcomes",
           [](Engine& engine, const nb::typed<nb::dict, int, Outcome>& into) {
             for (auto& [ticket, outcome] : engine.take_outcomes()) {
               into[nb::int_(ticket)] = std::move(outcome);
             }
           })
      .def("fail", &Engine::fail)
      .def("close", &Engine::close)
      .def("decide_at_exit", &Engine::decide_at_exit)
      .def("wait_closed", &Engine::wait_closed, without_gil)
      .def("stats", [](Engine& engine) {
        const Engine::Snapshot snapshot = engine.snapshot();
        return to_stats(snapshot.counters, snapshot.window);
      });
}

// The core alone, for a caller that plays the network. Its clock is whole nanoseconds.
void bind_core(nb::module_& module) {
  nb::class_<Frame>(module, "Frame")
      .def_ro("peer", &Frame::peer)
      .def("__len__", [](const Frame& frame) { return frame.body.size(); });
  nb::class_<Core>(module, "Core")
      .def(
          "__init__",
          [](Core* core, int rank, int size, Time timeout, nb::handle job, nb::handle arena,
             nb::handle reducers) {
            const Tensor memory = to_tensor(arena, Dtype::kUint8);
            new (core) Core(rank, size, timeout, {to_job(job), to_job(reducers)},
                            Slice{&memory, 0, 0}.address());
          },
          "rank"_a, "size"_a, "timeout"_a, "job"_a.none(), "arena"_a.none() = nb::none(),
          "reducers"_a.none() = nb::none(), nb::keep_alive<1, 6>())
      .def("submit", [](Core& core, uint64_t ticket, PlainCall call,
                        int64_t now) { core.submit(ticket, to_call(std::move(call)), Time(now)); })
      .def("receive_frame",
           [](Core& core, int sender, Frame frame, int64_t now) {
             frame.peer = sender;
             core.receive(std::move(frame), Time(now));
           })
      .def("receive_datagram",
           [](Core& core, const nb::bytes& datagram, int64_t now) {
             core.receive(static_cast<const uint8_t*>(datagram.data()), datagram.size(), Time(now));
           })
      .def("disconnected",
           [](Core& core, int peer, int64_t now) { core.disconnected(peer, Time(now)); })
      .def("watch",  // of a receive from this peer
           [](Core& core, int peer, int64_t since, int64_t timeout, int64_t now) {
             core.watch({peer, false}, {Time(since), Time(timeout)}, Time(now));
           })
      .def("advance", [](Core& core, int64_t now) { core.advance(Time(now)); })
      .def("send_more", &Core::send_more)
      .def("deadline",
           [](const Core& core) {
             const Time deadline = core.deadline();
             return deadline == kNever ? std::nullopt : std::optional(deadline.count());
           })
      .def("take_frames",
           [](Core& core) {
             const auto frames = std::exchange(core.frames(), {});
             return std::vector(frames.begin(), frames.end());
           })
      .def("take_datagrams",
           [](Core& core) { return to_list(std::exchange(core.datagrams(), {})); })
      .def("take_outcomes", [](Core& core) { return std::exchange(core.outcomes(), {}); })
      .def("stats", [](Core& core) { return to_stats(core.counters(), core.window()); });
}

}  // namespace
}  // namespace wiresum

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind's macro fixes the signature
NB_MODULE(_engine, module) {
  // Cached schedules hold enum members until the interpreter ends.
  nanobind::set_leak_warnings(false);
  wiresum::bind_vocabulary(module);
  wiresum::bind_engine(module);
  wiresum::bind_gpus(module);
  wiresum::bind_queues(module);
  wiresum::bind_core(module);
  wiresum::bind_record(module);
  wiresum::bind_reducer(module);
}
