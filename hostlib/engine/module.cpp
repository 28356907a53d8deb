// wiresum._engine. Times are seconds here, and schedules and jobs are read from named tuples.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "engine.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace wiresum {
namespace {

using Seconds = std::chrono::duration<double>;

Time from_seconds(double seconds) { return std::chrono::round<Time>(Seconds(seconds)); }

template <typename T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

Bytes to_bytes(const nb::bytes& bytes) {
  const auto* data = static_cast<const uint8_t*>(bytes.data());
  return {data, data + bytes.size()};
}

nb::bytes to_python(const Bytes& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

std::optional<Job> to_job(nb::handle job) {
  if (job.is_none()) return {};
  std::vector<Bytes> patterns;
  for (const nb::handle pattern : job.attr("patterns")) {
    patterns.push_back(to_bytes(nb::cast<nb::bytes>(pattern)));
  }
  return Job{field<int>(job, "rank"),
             field<std::vector<uint32_t>>(job, "addresses"),
             std::move(patterns),
             field<uint32_t>(job, "leaf"),
             field<size_t>(job, "words"),
             field<int>(job, "least_window"),
             field<int>(job, "most_window"),
             from_seconds(field<double>(job, "target")),
             from_seconds(field<double>(job, "flush_timeout"))};
}

Schedule to_schedule(nb::handle plan) {
  Schedule schedule{{},
                    field<size_t>(plan, "repeat"),
                    field<size_t>(plan, "stride"),
                    field<size_t>(plan, "depth"),
                    field<Dtype>(plan, "accumulator"),
                    field<size_t>(plan, "scratch")};
  for (const nb::handle planned : plan.attr("steps")) {
    const Step step{field<Action>(planned, "action"), field<int>(planned, "peer"),
                    field<size_t>(planned, "offset"), field<size_t>(planned, "length"),
                    field<Combine>(planned, "combine")};
    const bool whole_chunk = step.action == Action::kLoad || step.action == Action::kStore;
    if ((whole_chunk ? schedule.stride : step.offset + step.count) > schedule.scratch) {
      throw std::invalid_argument("a step reaches beyond its schedule's scratch");
    }
    schedule.steps.push_back(step);
  }
  return schedule;
}

// `array` is a NumPy array of any dtype as wide as `dtype`. The caller keeps it alive.
Call to_call(std::string digest, nb::handle array, Dtype dtype, int divisor, nb::handle schedules) {
  const auto shape = field<std::vector<size_t>>(array, "shape");
  const auto strides = field<std::vector<ptrdiff_t>>(array, "strides");
  std::vector<Axis> axes;
  axes.reserve(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) axes.push_back({shape[i], strides[i]});
  const auto address = nb::cast<uintptr_t>(array.attr("__array_interface__")["data"][0]);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): NumPy gives addresses as integers
  Call call{std::move(digest), Tensor(reinterpret_cast<void*>(address), dtype, axes), divisor, {}};
  for (const nb::handle plan : schedules) call.schedules.push_back(to_schedule(plan));
  if (call.schedules.empty()) throw std::invalid_argument("a call needs a schedule");
  return call;
}

nb::dict to_stats(const Counters& counters, int window) {
  nb::dict stats;
  stats["bytes_sent"] = counters.bytes_sent;
  stats["bytes_received"] = counters.bytes_received;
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
      .value("MAX", Combine::kMax);
  nb::enum_<Action>(module, "Action")
      .value("LOAD", Action::kLoad)
      .value("STORE", Action::kStore)
      .value("SEND", Action::kSend)
      .value("RECEIVE", Action::kReceive)
      .value("OPEN", Action::kOpen)
      .value("SUMMARIZE", Action::kSummarize)
      .value("NETWORK_SUM", Action::kNetworkSum);
  nb::enum_<Status>(module, "Status")
      .value("DONE", Status::kDone)
      .value("MISMATCH", Status::kMismatch)
      .value("PEER_LOST", Status::kPeerLost)
      .value("TIMEOUT", Status::kTimeout)
      .value("BROKEN", Status::kBroken);
  nb::class_<Outcome>(module, "Outcome")
      .def(nb::init<Status, std::vector<int>, std::vector<std::string>>())
      .def_ro("status", &Outcome::status)
      .def_ro("ranks", &Outcome::ranks)
      .def_ro("notes", &Outcome::notes);
  nb::class_<Call>(module, "Call").def(nb::new_(&to_call));
  module.def("size_of", &size_of);
  module.def("summary_dtype", &summary_dtype);
  module.def("summary_length", &summary_length);
  module.attr("HORIZON") = kHorizon;
}

void bind_engine(nb::module_& module) {
  const auto without_gil = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Engine>(module, "Engine")
      .def(
          "__init__",
          [](Engine* engine, int rank, const std::vector<int>& connections, int datagrams,
             double timeout, nb::handle job) {
            new (engine) Engine(rank, connections, datagrams, from_seconds(timeout), to_job(job));
          },
          "rank"_a, "connections"_a, "datagrams"_a, "timeout"_a, "job"_a.none())
      .def("submit", &Engine::submit)
      .def(
          "wait",
          [](Engine& engine, uint64_t call, double patience) {
            return engine.wait(call, from_seconds(patience));
          },
          without_gil)
      .def("take_outcomes", &Engine::take_outcomes)
      .def("close", &Engine::close, "abort"_a.none())
      .def(
          "wait_closed",
          [](Engine& engine, double patience) {
            return engine.wait_closed(from_seconds(patience));
          },
          without_gil)
      .def("stats", [](Engine& engine) {
        const auto [counters, window] = engine.counters_and_window();
        return to_stats(counters, window);
      });
}

// The core alone, for a caller that plays the network. Its clock is whole nanoseconds.
void bind_core(nb::module_& module) {
  nb::class_<Frame>(module, "Frame").def_ro("peer", &Frame::peer);
  nb::class_<Core>(module, "Core")
      .def(
          "__init__",
          [](Core* core, int rank, int size, double timeout, nb::handle job) {
            new (core) Core(rank, size, from_seconds(timeout), to_job(job));
          },
          "rank"_a, "size"_a, "timeout"_a, "job"_a.none())
      .def("submit", &Core::submit)
      .def("receive_frame",
           [](Core& core, int sender, Frame frame) {
             frame.peer = sender;
             core.receive(std::move(frame));
           })
      .def("receive_datagram",
           [](Core& core, const nb::bytes& datagram, int64_t now) {
             core.receive(static_cast<const uint8_t*>(datagram.data()), datagram.size(), Time(now));
           })
      .def("disconnected",
           [](Core& core, int peer, int64_t now) { core.disconnected(peer, Time(now)); })
      .def("close", &Core::close)
      .def("closed", &Core::closed)
      .def("advance", [](Core& core, int64_t now) { core.advance(Time(now)); })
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
           [](Core& core) {
             nb::list datagrams;
             for (const Datagram& datagram : std::exchange(core.datagrams(), {})) {
               datagrams.append(
                   nb::make_tuple(datagram.address, to_python(datagram.packet.bytes())));
             }
             return datagrams;
           })
      .def("take_outcomes",
           [](Core& core) {
             const auto outcomes = std::exchange(core.outcomes(), {});
             return std::vector(outcomes.begin(), outcomes.end());
           })
      .def("stats", [](Core& core) { return to_stats(core.counters(), core.window()); });
}

}  // namespace
}  // namespace wiresum

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind's macro fixes the signature
NB_MODULE(_engine, module) {
  // Cached schedules hold enum members until the interpreter ends.
  nb::set_leak_warnings(false);
  wiresum::bind_vocabulary(module);
  wiresum::bind_engine(module);
  wiresum::bind_core(module);
}
