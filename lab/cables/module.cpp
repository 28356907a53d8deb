// wiresum_lab._cables
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cables.hpp"

namespace nb = nanobind;

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind's macro fixes the signature
NB_MODULE(_cables, module) {
  using namespace cables;
  nb::enum_<Harm>(module, "Harm")
      .value("NONE", Harm::kNone)
      .value("LOSE", Harm::kLose)
      .value("DUPLICATE", Harm::kDuplicate)
      .value("CORRUPT", Harm::kCorrupt)
      .value("REORDER", Harm::kReorder)
      .value("DELAY", Harm::kDelay);
  nb::class_<Cables>(module, "Cables")
      .def(nb::init<const std::vector<std::pair<std::string, std::string>>&, int, uint64_t>())
      .def("apply",
           [](Cables& self, Harm harm, double chance, double hold,
              std::vector<std::string> entries) {
             return self.apply(
                 {harm, chance, std::chrono::duration<double>(hold), std::move(entries)});
           })
      .def("lift", &Cables::lift)
      .def("overruns", &Cables::overruns);
}
