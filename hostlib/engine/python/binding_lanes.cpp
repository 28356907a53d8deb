// What schedules must know of summaries, and float32's packing alone, for benchmarks.
#include <nanobind/ndarray.h>

#include "binding.hpp"

namespace wiresum {
namespace {

using Floats = nb::ndarray<float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// As the only host, so that unpacking gives the values back.
class Packer {
 public:
  explicit Packer(const Floats& values)
      : values_(values),
        summary_(codec_.summary_length(values.size())),
        words_(2 * kWordBytes * summary_.size()) {}

  void summarize() { codec_.summarize(data(), values_.size(), 1, summary_.data()); }
  void pack() { codec_.pack(terms(), 0, data(), values_.size(), words_.data()); }
  void unpack() { codec_.unpack(terms(), 0, words_.data(), values_.size(), data()); }

 private:
  uint8_t* data() const { return reinterpret_cast<uint8_t*>(values_.data()); }
  Terms terms() const { return {summary_.data(), 1, 1}; }

  const Codec& codec_ = codec_for(Encoding::kLanes, Dtype::kFloat32);
  Floats values_;
  Bytes summary_;
  Bytes words_;
};

}  // namespace

void bind_lanes(nb::module_& module) {
  nb::enum_<Encoding>(module, "Encoding")
      .value("LANES", Encoding::kLanes)
      .value("GUARDED_LANES", Encoding::kGuardedLanes)
      .value("NARROW_LANES", Encoding::kNarrowLanes);
  module.def("summary_of", [](Encoding encoding, Dtype element, size_t count) {
    const Codec& codec = codec_for(encoding, element);
    return std::pair(codec.summary_dtype(), codec.summary_length(count));
  });
  nb::class_<Packer>(module, "Packer")
      .def(nb::init<const Floats&>())
      .def("summarize", &Packer::summarize)
      .def("pack", &Packer::pack)
      .def("unpack", &Packer::unpack);
}

}  // namespace wiresum
