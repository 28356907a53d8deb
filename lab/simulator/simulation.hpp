// One simulated run. It owns the parts of the fabric, and runs their events.
#pragma once

#include <dlfcn.h>

#include <memory>
#include <string>

#include "events.hpp"
#include "huge_pages.hpp"

namespace sim {

class Simulation {
 public:
  // `library` is the compiled ns3.cpp. It stays loaded, since ns-3 keeps its types registered.
  Simulation(const std::string& library, uint64_t seed) : random(seed) {
    if (event_core != nullptr) throw std::logic_error("another simulation is still open");
    void* loaded = dlopen(library.c_str(), RTLD_NOW);
    void* factory = loaded != nullptr ? dlsym(loaded, kEventCoreFactory) : nullptr;
    if (factory == nullptr) throw Error("cannot load " + library);
    core_.reset(event_core = reinterpret_cast<EventCoreFactory>(factory)());
    prepare_huge_pages();
  }
  ~Simulation() { close(); }

  template <typename Part, typename... Arguments>
  Part& add(Arguments&&... arguments) {
    const auto part = std::make_shared<Part>(std::forward<Arguments>(arguments)...);
    parts_.push_back(part);
    advise_huge_pages();
    return *part;
  }

  // Until the given time, or until a communicator has finished its call. Returns the time.
  Time run(Time until, const EventCore::Action& poll) {
    // A run that ended early has left its own such event behind.
    at(until, [this, run = ++runs_] {
      if (run == runs_) core_->stop();
    });
    core_->run([&poll] {
      advise_huge_pages();
      poll();
    });
    return now();
  }

  // Drops the events, so that another simulation can begin. The parts can then only be read.
  void close() {
    if (core_) event_core = nullptr;
    core_.reset();
  }

  Random random;

 private:
  std::unique_ptr<EventCore> core_;
  std::vector<std::shared_ptr<void>> parts_;
  uint64_t runs_ = 0;
};

}  // namespace sim
