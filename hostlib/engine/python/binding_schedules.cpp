// Schedules from Python's named tuples, and the planner of the "fast" all-to-all.
#include <nanobind/ndarray.h>

#include <numeric>

#include "binding.hpp"
#include "fast.hpp"

namespace wiresum {
namespace {

using Matrix = nb::ndarray<const int64_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

// By position, since an alltoallv brings a new schedule with every call.
template <typename T>
T item(nb::handle tuple, size_t index) {
  return nb::cast<T>(nb::cast<nb::tuple>(tuple)[index]);
}

Span to_span(nb::handle span) {
  return {item<size_t>(span, 0), item<size_t>(span, 1), item<size_t>(span, 2)};
}

std::optional<DeferredPlan> to_deferred_plan(nb::handle deferred_plan) {
  if (deferred_plan.is_none()) return {};
  return DeferredPlan{item<std::vector<std::vector<int>>>(deferred_plan, 0),
                      item<size_t>(deferred_plan, 1), item<size_t>(deferred_plan, 2),
                      item<size_t>(deferred_plan, 3), item<size_t>(deferred_plan, 4)};
}

Compiled compile(nb::handle schedule) {
  std::vector<Step> steps;
  for (const nb::handle step : schedule.attr("steps")) {
    steps.push_back({item<Action>(step, 0), item<int>(step, 1), to_span(step[2]), to_span(step[3]),
                     to_span(step[4]), item<Combine>(step, 5), item<int>(step, 6),
                     item<size_t>(step, 7), item<size_t>(step, 8), item<size_t>(step, 9)});
  }
  std::vector<Scratch> scratches;
  for (const nb::handle scratch : schedule.attr("scratches")) {
    scratches.push_back({item<Dtype>(scratch, 0), item<size_t>(scratch, 1)});
  }
  return {std::make_shared<const Schedule>(
      std::move(steps), std::move(scratches), field<size_t>(schedule, "depth"),
      field<bool>(schedule, "all_to_all_check"), to_deferred_plan(schedule.attr("deferred_plan")),
      field<bool>(schedule, "narrow_lanes"))};
}

// None if a cell is negative, or if all together pass 2^63.
std::optional<Traffic> between_hosts(const Matrix& matrix, const std::vector<size_t>& hosts) {
  Traffic traffic(hosts.size());
  const int64_t* cell = matrix.data();
  uint64_t total = 0;
  uint64_t bits = 0;
  for (size_t from = 0; from < hosts.size(); ++from) {
    for (size_t row = 0; row < hosts[from]; ++row) {
      for (size_t to = 0; to < hosts.size(); ++to) {
        const uint64_t before = total;
        for (const int64_t* end = cell + hosts[to]; cell != end; ++cell) {
          total += uint64_t(*cell);
          bits |= total | uint64_t(*cell);
        }
        traffic.at(from, to) += total - before;
      }
    }
  }
  return int64_t(bits) < 0 ? std::nullopt : std::optional(std::move(traffic));
}

// `hosts` has the number of ranks on each.
nb::object stages(const Matrix& matrix, const std::vector<size_t>& hosts) {
  const size_t ranks = std::accumulate(hosts.begin(), hosts.end(), size_t{0});
  if (matrix.shape(0) != ranks || matrix.shape(1) != ranks) {
    throw std::invalid_argument("the matrix does not fit the hosts");
  }
  std::optional<Traffic> traffic = between_hosts(matrix, hosts);
  if (!traffic) return nb::none();
  nb::list stages;
  for (Birkhoff birkhoff(std::move(*traffic)); birkhoff.left() > 0;) {
    nb::list moves;
    for (const auto& [source, destination, amount] : birkhoff.next().moves) {
      moves.append(nb::make_tuple(source, destination, amount));
    }
    stages.append(moves);
  }
  return stages;
}

// What the engine plans for a rank once it has every rank's counts. For tests and benchmarks.
class DeferredSteps {
 public:
  DeferredSteps(nb::handle deferred_plan, int rank, const Matrix& matrix) {
    const size_t ranks = matrix.shape(0);
    Counts counts(ranks);
    for (size_t from = 0; from < ranks; ++from) {
      counts[from].assign(&matrix(from, 0), &matrix(from, 0) + ranks);
      for (size_t to = 0; to < ranks; ++to) counts[from].push_back(matrix(to, from));
    }
    if (const std::optional<DeferredPlan> settings = to_deferred_plan(deferred_plan)) {
      const Fast fast(*settings, rank, counts);
      for (size_t chunk = 0; chunk < fast.chunks(); ++chunk) {
        for (const Step& step : fast.steps(chunk, chunk + 1)) steps_.push_back(step);
      }
    }
  }

  // Each as its action, peer, source, target and chunk.
  nb::list tolist() const {
    const auto tuple = [](const Span& s) { return nb::make_tuple(s.buffer, s.offset, s.count); };
    nb::list steps;
    for (const Step& s : steps_) {
      steps.append(nb::make_tuple(s.action, s.peer, tuple(s.source), tuple(s.target), s.first));
    }
    return steps;
  }

 private:
  std::vector<Step> steps_;
};

}  // namespace

void bind_schedules(nb::module_& module) {
  nb::class_<Compiled>(module, "Compiled").def(nb::new_(&compile));
  nb::class_<DeferredSteps>(module, "DeferredSteps")
      .def(nb::init<nb::handle, int, const Matrix&>())
      .def("tolist", &DeferredSteps::tolist);
  module.def("stages", &stages);
}

}  // namespace wiresum
