// Schedules, and the planner of the "fast" all-to-all.
#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>

#include <numeric>

#include "binding.hpp"
#include "fast.hpp"

namespace wiresum {
namespace {

using Matrix = nb::ndarray<const int64_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

// None if a cell is negative, or if all together pass 2^63.
std::optional<TrafficMatrix> between_hosts(const Matrix& matrix, const std::vector<size_t>& hosts) {
  TrafficMatrix traffic(hosts.size());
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
std::optional<List<List<std::tuple<int, int, int>>>> stages(const Matrix& matrix,
                                                            const std::vector<size_t>& hosts) {
  const size_t ranks = std::accumulate(hosts.begin(), hosts.end(), size_t{0});
  if (matrix.shape(0) != ranks || matrix.shape(1) != ranks) {
    throw std::invalid_argument("the matrix does not fit the hosts");
  }
  std::optional<TrafficMatrix> traffic = between_hosts(matrix, hosts);
  if (!traffic) return {};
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
      const FastPlanner fast(*settings, rank, counts);
      for (size_t chunk = 0; chunk < fast.chunks(); ++chunk) {
        chunks_.push_back(fast.steps(chunk, chunk + 1));
      }
    }
  }

  // Each as its action, peer, source, target and chunk.
  List<nb::object> tolist() const {
    const auto tuple = [](const Span& s) { return nb::make_tuple(s.buffer, s.offset, s.count); };
    nb::list steps;
    for (const std::vector<Step>& own : chunks_) {
      for (const Step& s : own) {
        steps.append(nb::make_tuple(s.action, s.peer, tuple(s.source), tuple(s.target), s.first));
      }
    }
    return steps;
  }

 private:
  std::vector<std::vector<Step>> chunks_;
};

}  // namespace

void bind_schedules(nb::module_& module) {
  nb::class_<Compiled>(module, "Compiled")
      .def(nb::new_(&to_schedule), "schedule"_a, "algorithm"_a = "");
  nb::class_<DeferredSteps>(module, "DeferredSteps")
      .def(nb::init<nb::handle, int, const Matrix&>())
      .def("tolist", &DeferredSteps::tolist);
  module.def("stages", &stages);
}

}  // namespace wiresum
