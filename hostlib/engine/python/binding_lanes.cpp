// What schedules must know of summaries, and float32's packing alone, for benchmarks.
#include <nanobind/ndarray.h>

#include "binding.hpp"
#include "lanes.hpp"
#include "packet.hpp"

namespace wiresum {
namespace {

using Floats = nb::ndarray<float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// As the only host, so that unpacking gives the values back.
class Packer {
 public:
  explicit Packer(const Floats& values)
      : values_(values),
        summary_(summary_length(kForm, values.size())),
        words_(2 * kWordBytes * summary_.size()) {}

  void summarize() { wiresum::summarize(kForm, data(), values_.size(), 1, summary_.data()); }
  void pack() { lanes().pack(0, data(), values_.size(), words_.data()); }
  void unpack() { lanes().unpack(0, words_.data(), values_.size(), data()); }

 private:
  static constexpr Form kForm{Dtype::kFloat32};

  uint8_t* data() const { return reinterpret_cast<uint8_t*>(values_.data()); }
  Lanes lanes() const { return {kForm, summary_.data(), 1, 1}; }

  Floats values_;
  Bytes summary_;
  Bytes words_;
};

}  // namespace

void bind_lanes(nb::module_& module) {
  module.def("summary_dtype", &summary_dtype);
  module.def("summary_length", [](Dtype element, size_t count, bool narrow, bool guarded) {
    return summary_length({element, narrow, guarded}, count);
  });
  nb::class_<Packer>(module, "Packer")
      .def(nb::init<const Floats&>())
      .def("summarize", &Packer::summarize)
      .def("pack", &Packer::pack)
      .def("unpack", &Packer::unpack);
}

}  // namespace wiresum
