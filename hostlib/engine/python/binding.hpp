// What the parts of wiresum._engine share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <memory>

#include "job.hpp"
#include "schedule.hpp"
#include "tensor.hpp"

namespace wiresum {

namespace nb = nanobind;
using namespace nb::literals;

// A list whose items' type the stubs can name.
template <typename Item>
using List = nb::typed<nb::list, Item>;

inline Time from_seconds(double seconds) {
  return std::chrono::round<Time>(std::chrono::duration<double>(seconds));
}

inline Bytes to_bytes(const nb::bytes& bytes) {
  const auto* data = static_cast<const uint8_t*>(bytes.data());
  return {data, data + bytes.size()};
}

// Each with its address and its port.
inline List<std::tuple<int, int, nb::bytes>> to_list(const Outbox& outbox) {
  nb::list datagrams;
  for (const auto& [to, bytes, yields] : outbox) {
    datagrams.append(nb::make_tuple(to.address, to.port, nb::bytes(bytes.data(), bytes.size())));
  }
  return datagrams;
}

// Lets go of the GIL while it exists.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // An interpreter that is exiting ends a daemon thread here, by unwinding its stack. Through a
  // destructor that would abort the process, so the thread sleeps instead until the process ends.
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_;
};

// The engine's thread may be the last to hold a schedule, so Python must not own it.
struct Compiled {
  std::shared_ptr<const Schedule> schedule;
};

// From the named tuples of wiresum._planning. None gives nothing.
std::optional<Job> to_job(nb::handle tuple);
std::optional<DeferredPlan> to_deferred_plan(nb::handle tuple);
Compiled to_schedule(nb::handle tuple, std::string algorithm);

// `array` is None, or a NumPy array or DeviceArray of any dtype as wide as `dtype`. The caller
// keeps it alive.
Tensor to_tensor(nb::handle array, Dtype dtype);

void bind_gpus(nb::module_& module);
void bind_lanes(nb::module_& module);
void bind_schedules(nb::module_& module);
void bind_record(nb::module_& module);
void bind_reducer(nb::module_& module);
void bind_queues(nb::module_& module);

}  // namespace wiresum

// Python gives times in seconds.
template <>
struct nanobind::detail::type_caster<wiresum::Time> {
  NB_TYPE_CASTER(wiresum::Time, const_name("float"))

  bool from_python(handle number, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    double seconds = 0;
    if (!try_cast(number, seconds)) return false;
    value = wiresum::from_seconds(seconds);
    return true;
  }
};
