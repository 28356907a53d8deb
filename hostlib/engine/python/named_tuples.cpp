// Jobs and schedules from Python's named tuples. Each field crosses by its name, so its place in
// the tuple and in the struct does not matter.
#include "binding.hpp"

namespace wiresum {
namespace {

template <typename T>
void convert(nb::handle value, T& to) {
  to = nb::cast<T>(value);
}

void convert(nb::handle pair, Scratch& to) {
  to = {nb::cast<Dtype>(pair[0]), nb::cast<size_t>(pair[1])};
}

void convert(nb::handle tuple, Span& span);
void convert(nb::handle tuple, Step& step);
void convert(nb::handle tuple, Flow& flow);

template <typename T>
void convert(nb::handle list, std::vector<T>& to) {
  for (const nb::handle item : list) convert(item, to.emplace_back());
}

// The name becomes a Python string only once, since an alltoallv brings new steps with every call.
template <auto Field, typename Struct>
void read(nb::handle tuple, const char* name, Struct& to) {
  static const nb::handle interned = PyUnicode_InternFromString(name);
  convert(tuple.attr(interned), to.*Field);
}

void convert(nb::handle tuple, Span& span) {
  read<&Span::buffer>(tuple, "buffer", span);
  read<&Span::offset>(tuple, "offset", span);
  read<&Span::count>(tuple, "length", span);
}

void convert(nb::handle tuple, Step& step) {
  read<&Step::action>(tuple, "action", step);
  read<&Step::peer>(tuple, "peer", step);
  read<&Step::source>(tuple, "source", step);
  read<&Step::target>(tuple, "target", step);
  read<&Step::summary>(tuple, "summary", step);
  read<&Step::combine>(tuple, "combine", step);
  read<&Step::divisor>(tuple, "divisor", step);
  read<&Step::first>(tuple, "first", step);
  read<&Step::repeat>(tuple, "repeat", step);
  read<&Step::stride>(tuple, "stride", step);
  read<&Step::carried>(tuple, "carried", step);
}

void convert(nb::handle tuple, Flow& flow) {
  read<&Flow::batch>(tuple, "batch", flow);
  read<&Flow::batch_datagrams>(tuple, "batch_datagrams", flow);
  read<&Flow::least_window>(tuple, "least_window", flow);
  read<&Flow::first_window>(tuple, "first_window", flow);
  read<&Flow::most_window>(tuple, "most_window", flow);
  read<&Flow::filling_window>(tuple, "filling_window", flow);
  read<&Flow::buffered_window>(tuple, "buffered_window", flow);
  read<&Flow::horizon>(tuple, "horizon", flow);
  read<&Flow::block_time>(tuple, "block_time", flow);
  read<&Flow::target>(tuple, "target", flow);
  read<&Flow::least_patience>(tuple, "least_patience", flow);
  read<&Flow::flush_timeout>(tuple, "flush_timeout", flow);
}

}  // namespace

std::optional<Job> to_job(nb::handle tuple) {
  if (tuple.is_none()) return {};
  Job job;
  read<&Job::rank>(tuple, "rank", job);
  read<&Job::addresses>(tuple, "addresses", job);
  read<&Job::words>(tuple, "words", job);
  read<&Job::flow>(tuple, "flow", job);
  read<&Job::leaders>(tuple, "leaders", job);
  read<&Job::leaves>(tuple, "leaves", job);
  read<&Job::expected>(tuple, "expected", job);
  read<&Job::needs_census>(tuple, "needs_census", job);
  read<&Job::first_tree>(tuple, "first_tree", job);
  read<&Job::longest_datagram>(tuple, "longest_datagram", job);
  read<&Job::ports>(tuple, "ports", job);
  read<&Job::reducers>(tuple, "reducers", job);
  read<&Job::reducer_weights>(tuple, "reducer_weights", job);
  read<&Job::absent_reducers>(tuple, "absent_reducers", job);
  // Packets have room for only half of the id, but their checks depend on all of it.
  const auto id = nb::cast<uint64_t>(tuple.attr("id"));
  job.id = uint32_t(id);
  job.roster = std::make_shared<Roster>(
      id, job.leaves.empty() ? std::vector<uint32_t>(job.size()) : job.leaves);
  return job;
}

std::optional<DeferredPlan> to_deferred_plan(nb::handle tuple) {
  if (tuple.is_none()) return {};
  DeferredPlan plan{};
  read<&DeferredPlan::hosts>(tuple, "hosts", plan);
  read<&DeferredPlan::parts>(tuple, "parts", plan);
  read<&DeferredPlan::longest_short>(tuple, "longest_short", plan);
  read<&DeferredPlan::stride>(tuple, "stride", plan);
  read<&DeferredPlan::sections>(tuple, "sections", plan);
  return plan;
}

Compiled to_schedule(nb::handle tuple, std::string algorithm) {
  Schedule schedule;
  schedule.algorithm = std::move(algorithm);
  read<&Schedule::steps>(tuple, "steps", schedule);
  read<&Schedule::scratches>(tuple, "scratches", schedule);
  read<&Schedule::depth>(tuple, "depth", schedule);
  read<&Schedule::all_to_all_check>(tuple, "all_to_all_check", schedule);
  read<&Schedule::encoding>(tuple, "encoding", schedule);
  read<&Schedule::accumulator>(tuple, "accumulator", schedule);
  read<&Schedule::maxima_ahead>(tuple, "maxima_ahead", schedule);
  read<&Schedule::at_reducers>(tuple, "at_reducers", schedule);
  schedule.deferred_plan = to_deferred_plan(tuple.attr("deferred_plan"));
  schedule.derive();
  return {std::make_shared<const Schedule>(std::move(schedule))};
}

}  // namespace wiresum
