// Tensors, on the host and on a GPU. Whatever calls CUDA lets go of the GIL, since CUDA may hold
// its caller up.
#include "binding.hpp"
#include "device_memory.hpp"
#include "pinned_pool.hpp"

namespace wiresum {
namespace {

// The engine's thread may be the last to hold an event, so Python must not own it.
struct Ready {
  std::shared_ptr<const Event> event;
};

Ready record(int index, StreamHandle stream) {
  Device& device = Device::at(index);
  device.require_running(stream);
  PinnedPool::for_staging().open(device);
  return {std::make_shared<Event>(device, stream)};
}

// wiresum._errors imports this module, so its classes can be looked up only later.
void raise_as_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const DeviceError& error) {
    const nb::object kind = nb::module_::import_("wiresum._errors").attr("Error");
    PyErr_Format(kind.ptr(), "wiresum cannot use the GPU: %s", error.what());
  }
}

Tensor to_host_tensor(nb::handle array, Dtype dtype) {
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
  if (size_t(view.itemsize) != size_of(dtype)) throw std::invalid_argument("not of this dtype");
  std::vector<Axis> axes;
  axes.reserve(view.ndim);
  for (int i = 0; i < view.ndim; ++i) axes.push_back({size_t(view.shape[i]), view.strides[i]});
  return {view.buf, dtype, axes};
}

Tensor to_joined_tensor(nb::handle array, Dtype dtype) {
  std::vector<Tensor> parts;
  for (const nb::handle part : array.attr("parts")) parts.push_back(to_host_tensor(part, dtype));
  return Tensor::joined(std::move(parts));
}

Tensor to_device_tensor(nb::handle array, Dtype dtype) {
  const auto ready = nb::cast<Ready>(array.attr("ready")).event;
  auto memory = std::make_shared<DeviceMemory>(to_joined_tensor(array, dtype), ready);
  const size_t count = memory->count();
  return count == 0 ? Tensor::flat(nullptr, dtype, 0)
                    : Tensor::on_device(std::move(memory), dtype, count);
}

}  // namespace

Tensor to_tensor(nb::handle array, Dtype dtype) {
  if (array.is_none()) return Tensor::flat(nullptr, dtype, 0);
  if (PyObject_CheckBuffer(array.ptr()) != 0) return to_host_tensor(array, dtype);
  return (nb::hasattr(array, "ready") ? to_device_tensor : to_joined_tensor)(array, dtype);
}

void bind_gpus(nb::module_& module) {
  const auto without_gil = nb::call_guard<WithoutGil>();
  nb::register_exception_translator(raise_as_error);
  const nb::class_<Ready> ready(module, "Ready");
  module.def("record", &record, "device"_a, "stream"_a, without_gil);
  module.def("device_of_stream", &Device::index_of, without_gil);
  module.def(
      "import_stream", [](int device) { return Device::at(device).import_stream(); }, without_gil);
  module.def("use_driver", &Device::use_driver);
}

}  // namespace wiresum
