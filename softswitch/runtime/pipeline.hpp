// A translated program, loaded from its shared library, behind one lock.
#pragma once

#include <dlfcn.h>

#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>

#include "device.hpp"

namespace softswitch {

class Pipeline {
 public:
  explicit Pipeline(const std::string& path) : library_(dlopen(path.c_str(), RTLD_NOW)) {
    void* factory = library_ ? dlsym(library_.get(), kDeviceFactory) : nullptr;
    if (factory == nullptr) throw std::runtime_error("cannot load the program " + path);
    device_.reset(reinterpret_cast<DeviceFactory>(factory)());
  }

  // Calls `use` with the device, while no packet is in it.
  template <typename Use>
  auto with_device(Use use) {
    const std::lock_guard lock(mutex_);
    return use(*device_);
  }

 private:
  struct Unload {
    void operator()(void* library) const { dlclose(library); }
  };

  std::unique_ptr<void, Unload> library_;
  std::unique_ptr<Device> device_;  // declared later, so gone before its code is
  std::mutex mutex_;
};

}  // namespace softswitch
