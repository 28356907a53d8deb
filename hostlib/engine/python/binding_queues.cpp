// Requests, triggers and queues.
#include "binding.hpp"
#include "stream_queue.hpp"

namespace wiresum {
namespace {

// A queue's thread may be the last to hold one, so Python must not own it.
template <typename T>
struct Held {
  std::shared_ptr<T> pointer;
};

class HeldQueue {
 public:
  explicit HeldQueue(Engine& engine) : queue_(Queue::launch(engine)) {}
  HeldQueue(const HeldQueue&) = delete;
  HeldQueue& operator=(const HeldQueue&) = delete;

  // A forked child may have inherited the mutex locked.
  ~HeldQueue() {
    if (getpid() == process_) queue_->stop();
  }

  Queue* operator->() const { return queue_.get(); }

  void follow(int device, StreamHandle stream) {
    on_stream_ = std::make_unique<StreamQueue>(queue_, Device::at(device), stream);
  }

  // CUDA holds the caller up while a stream is full, and a compute step before it may need the GIL.
  void enqueue(Queue::Step step) const {
    if (!on_stream_) return queue_->enqueue(std::move(step));
    const WithoutGil without_gil;
    on_stream_->enqueue(std::move(step));
  }

  // The caller has let go of the GIL for these.
  bool wait_idle(Time timeout) const {
    if (on_stream_) on_stream_->catch_up();
    return queue_->wait_idle(timeout);
  }
  bool stream_has_passed() const { return !on_stream_ || on_stream_->stream_has_passed(); }

 private:
  std::shared_ptr<Queue> queue_;
  std::unique_ptr<StreamQueue> on_stream_;
  pid_t process_ = getpid();
};

// What native code calls, with a trigger's address.
uint64_t add_to(void* trigger, uint64_t amount) {
  return static_cast<Trigger*>(trigger)->add(amount);
}

int wait_for(void* trigger, uint64_t value, double seconds) {
  constexpr double kLongest = 1e7;
  const Time timeout = from_seconds(seconds > 0 ? std::min(seconds, kLongest) : 0);
  return static_cast<Trigger*>(trigger)->wait(value, timeout) ? 0 : 1;
}

Held<Request> to_request(Call call, std::shared_ptr<const Mirror> mirror) {
  return {std::make_shared<Request>(Request{std::move(call), {}, {}, std::move(mirror)})};
}

using RequestList = List<Held<Request>>;

Requests to_requests(const RequestList& list) {
  Requests requests;
  requests.reserve(list.size());
  for (const nb::handle each : list) requests.push_back(nb::cast<Held<Request>&>(each).pointer);
  return requests;
}

void bind_requests(nb::module_& module) {
  nb::class_<Held<Request>>(module, "Request")
      .def_static(
          "of_transfer",
          [](Transfer call, bool ready, uint64_t number) {
            auto mirror = Mirror::replace(call.tensor, call.sending, !call.sending);
            const PersistentTransfer request{call.tensor, call.sending, ready,
                                             call.peer,   call.tag,     number};
            return to_request(TransferStart{std::make_shared<const PersistentTransfer>(request)},
                              std::move(mirror));
          },
          nb::call_guard<WithoutGil>())
      .def_static(
          "of_collective",
          [](Collective call, uint64_t key) {
            call.matched = true;
            auto mirror = Mirror::replace(call.input, true, true);
            call.output = call.input;
            const PersistentCollective request{std::move(call), key};
            return to_request(
                CollectiveStart{std::make_shared<const PersistentCollective>(request)},
                std::move(mirror));
          },
          nb::call_guard<WithoutGil>())
      .def("started", [](const Held<Request>& held) { return held.pointer->ticket.has_value(); });
}

void bind_triggers(nb::module_& module) {
  using Self = const Held<Trigger>&;
  nb::class_<Held<Trigger>>(module, "Trigger")
      .def(nb::new_([] { return Held<Trigger>{std::make_shared<Trigger>()}; }))
      .def("address", [](Self self) { return reinterpret_cast<uintptr_t>(self.pointer.get()); })
      .def("value", [](Self self) { return self.pointer->value(); });
  module.attr("ADD_TO_TRIGGER") = reinterpret_cast<uintptr_t>(&add_to);
  module.attr("WAIT_FOR_TRIGGER") = reinterpret_cast<uintptr_t>(&wait_for);
}

}  // namespace

void bind_queues(nb::module_& module) {
  bind_requests(module);
  bind_triggers(module);
  using Self = const HeldQueue&;
  nb::class_<HeldQueue>(module, "Queue")
      .def(nb::init<Engine&>(), nb::keep_alive<1, 2>())
      .def(
          "start",
          [](Self queue, const RequestList& requests, const Held<Trigger>* trigger,
             uint64_t value) {
            Queue::Start start{to_requests(requests), {}};
            if (trigger != nullptr) start.ready = Threshold{trigger->pointer, value};
            queue.enqueue(std::move(start));
          },
          "requests"_a, "trigger"_a.none(), "value"_a)
      .def("wait",
           [](Self queue, const RequestList& requests) {
             queue.enqueue(Queue::Wait{to_requests(requests)});
           })
      .def("compute",
           [](Self queue, uintptr_t kernel, uintptr_t argument) {
             queue.enqueue(
                 Queue::Compute{bit_cast<int (*)(void*)>(kernel), bit_cast<void*>(argument)});
           })
      .def("add",
           [](Self queue, const Held<Trigger>& trigger, uint64_t amount) {
             queue.enqueue(Queue::Add{trigger.pointer, amount});
           })
      .def("reach",
           [](Self queue, const Held<Trigger>& trigger, uint64_t value) {
             queue.enqueue(Threshold{trigger.pointer, value});
           })
      .def("confirm", [](Self queue) { queue->enqueue(Queue::Confirm{}); })
      .def("follow", &HeldQueue::follow, nb::call_guard<WithoutGil>())
      .def("wait_idle", &HeldQueue::wait_idle, nb::call_guard<WithoutGil>())
      .def("stream_has_passed", &HeldQueue::stream_has_passed, nb::call_guard<WithoutGil>())
      .def("is_clear", [](Self queue) { return queue->is_clear(); })
      .def("is_own_thread", [](Self queue) { return queue->is_own_thread(); })
      .def("failure", [](Self queue) { return queue->failure(); })
      .def("clear_failure", [](Self queue) { queue->clear_failure(); })
      .def("stop", [](Self queue) { queue->stop(); });
}

}  // namespace wiresum
