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
  nb::enum_<Impairment>(module, "Impairment")
      .value("NONE", Impairment::kNone)
      .value("LOSE", Impairment::kLose)
      .value("DUPLICATE", Impairment::kDuplicate)
      .value("CORRUPT", Impairment::kCorrupt)
      .value("REORDER", Impairment::kReorder)
      .value("DELAY", Impairment::kDelay);
  nb::class_<Cables>(module, "Cables")
      .def(nb::init<const std::vector<std::pair<std::string, std::string>>&, int, uint64_t>())
      .def("apply",
           [](Cables& self, Impairment impairment, double chance, double hold,
              const std::vector<std::string>& entries) {
             return self.apply({impairment, chance, std::chrono::duration<double>(hold)}, entries);
           })
      .def("lift", &Cables::lift)
      .def("overruns", &Cables::overruns);
}
