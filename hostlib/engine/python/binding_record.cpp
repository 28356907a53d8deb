// Reads a record of calls, which may be another process's. Times are nanoseconds here.
#include "binding.hpp"
#include "call_record.hpp"

namespace wiresum {
namespace {

std::unique_ptr<CallRecord> to_record(const nb::bytes& copy) {
  if (copy.size() != sizeof(CallRecord)) throw std::invalid_argument("this is no record of calls");
  auto record = std::make_unique<CallRecord>();
  std::memcpy(static_cast<void*>(record.get()), copy.data(), copy.size());
  return record;
}

// From two copies of the record, made one after the other.
std::pair<std::vector<RecordedCall>, std::optional<CurrentCall>> read_record(
    const nb::bytes& first, const nb::bytes& second) {
  const auto record = to_record(first);
  const auto again = to_record(second);
  std::vector<RecordedCall> calls;
  for (size_t place = 0; place < std::size(record->calls); ++place) {
    const RecordedCall* call = record->calls[place].if_whole(again->calls[place]);
    if (call != nullptr && call->state != RecordedCall::kUnused) calls.push_back(*call);
  }
  const CurrentCall* current = record->current.if_whole(again->current);
  if (current == nullptr || current->call.state == RecordedCall::kUnused) return {calls, {}};
  return {calls, *current};
}

std::vector<int> awaited_by(const CurrentCall& current) {
  std::vector<int> ranks;
  for (size_t rank = 0; rank < current.awaited.size(); ++rank) {
    if (current.awaited[rank]) ranks.push_back(int(rank));
  }
  return ranks;
}

}  // namespace

void bind_record(nb::module_& module) {
  using Recorded = const RecordedCall&;
  nb::class_<RecordedCall>(module, "RecordedCall")
      .def_prop_ro("number", [](Recorded call) { return call.summary.number; })
      .def_prop_ro("is_collective",  // and a plain one, whose number all ranks share
                   [](Recorded call) { return call.summary.kind == CallKind::kCollective; })
      .def_prop_ro("title", [](Recorded call) { return call.summary.title(); })
      .def_prop_ro("algorithm",
                   [](Recorded call) { return std::string(call.summary.algorithm.view()); })
      .def_prop_ro("inputs", [](Recorded call) { return call.summary.inputs; })
      .def_prop_ro("outputs", [](Recorded call) { return call.summary.outputs; })
      .def_prop_ro("bytes", [](Recorded call) { return call.summary.bytes; })
      .def_prop_ro("began", [](Recorded call) { return call.began.count(); })
      .def_prop_ro("ended", [](Recorded call) { return call.ended.count(); })
      .def_prop_ro("is_done", [](Recorded call) { return call.state == RecordedCall::kDone; })
      .def_prop_ro("has_failed", [](Recorded call) { return call.state == RecordedCall::kFailed; })
      .def_ro("repairs", &RecordedCall::repairs);
  using Current = const CurrentCall&;
  nb::class_<CurrentCall>(module, "CurrentCall")
      .def_ro("call", &CurrentCall::call)
      .def_prop_ro("phase", [](Current current) { return std::string(name_of(current.phase)); })
      .def_prop_ro("moved", [](Current current) { return current.moved.count(); })
      .def_ro("chunks_done", &CurrentCall::chunks_done)
      .def_ro("chunks", &CurrentCall::chunks)
      .def_prop_ro("awaited", &awaited_by);
  module.def("read_record", &read_record);
  module.attr("RECORD_BYTES") = sizeof(CallRecord);
  module.attr("RECORD_VERSION") = CallRecord::kVersion;
}

}  // namespace wiresum
