#include "stream_queue.hpp"

#include "pinned_pool.hpp"

namespace wiresum {
namespace {

StagingMemory for_queue(Device& device, size_t bytes) {
  if (StagingMemory memory = PinnedPool::for_queues().open(device).take(bytes)) return memory;
  throw DeviceError("this process has too many queues on streams for their pinned memory");
}

}  // namespace

std::shared_ptr<const Mirror> Mirror::replace(Tensor& tensor, bool is_read, bool is_written) {
  if (!tensor.device()) return nullptr;
  const size_t bytes = tensor.bytes();
  const StagingMemory pinned =
      PinnedPool::for_requests().open(tensor.device()->device()).take(bytes);
  const StagingMemory memory = pinned ? pinned : StagingMemory(new uint8_t[bytes]());
  const Tensor flat = Tensor::flat(memory.get(), tensor.dtype(), tensor.count(), Memory::kHost);
  return std::make_shared<Mirror>(
      Mirror{std::exchange(tensor, flat), memory, pinned != nullptr, is_read, is_written});
}

StreamQueue::StreamQueue(std::shared_ptr<Queue> queue, Device& device, StreamHandle stream)
    : queue_(std::move(queue)), device_(device), stream_(stream) {
  const StagingMemory memory = for_queue(device, sizeof(Queue::Handoff));
  handoff_ = {memory, new (memory.get()) Queue::Handoff};
  queue_->follow(handoff_);
}

// Half of what a step needs would leave the stream or the queue waiting, so a failure ends both.
template <typename Action>
void StreamQueue::guarded(Action action) {
  const std::lock_guard lock(mutex_);
  try {
    action();
  } catch (const DeviceError& error) {
    queue_->enqueue(Queue::Fail{error.what()});
    caught_up_ = true;
  }
}

void StreamQueue::enqueue(Queue::Step step) {
  device_.require_running(stream_);
  guarded([&] { order(std::move(step)); });
}

void StreamQueue::catch_up() {
  guarded([this] {
    if (!caught_up_) stream_then_queue();
  });
}

bool StreamQueue::stream_has_passed() {
  catch_up();
  const std::lock_guard lock(mutex_);
  return handoff_->reached >= reached_;
}

void StreamQueue::order(Queue::Step step) {
  if (const auto* start = std::get_if<Queue::Start>(&step)) {
    for (const auto& request : start->requests) {
      if (request->mirror && request->mirror->is_read) copy(*request->mirror, Direction::kToHost);
    }
  }
  const auto* wait = std::get_if<Queue::Wait>(&step);
  const Requests awaited = wait != nullptr ? wait->requests : Requests{};
  const bool only_waits = wait != nullptr || std::holds_alternative<Threshold>(step);
  const bool holds_stream = only_waits || std::holds_alternative<Queue::Compute>(step);
  if (!only_waits) stream_then_queue();
  queue_->enqueue(std::move(step));
  if (holds_stream) queue_then_stream();
  for (const auto& request : awaited) {
    if (request->mirror && request->mirror->is_written)
      copy(*request->mirror, Direction::kToDevice);
  }
}

void StreamQueue::stream_then_queue() {
  device_.write_value(stream_, &handoff_->reached, reached_ + 1);
  queue_->enqueue(Queue::AwaitStream{++reached_});
  caught_up_ = true;
}

// The queue gets its step first, since CUDA holds the caller up while the stream is full.
void StreamQueue::queue_then_stream() {
  queue_->enqueue(Queue::ReleaseStream{++released_});
  caught_up_ = false;
  device_.wait_for_value(stream_, &handoff_->released, released_);
}

// CUDA would make a copy with memory that is not pinned at once, and not when its turn comes. So
// there the stream and the queue take turns with each piece.
void StreamQueue::copy(const Mirror& mirror, Direction direction) {
  const Tensor& tensor = mirror.original;
  const DeviceMemory& memory = *tensor.device();
  if (mirror.pinned)
    return memory.copy(stream_, direction, {0, tensor.count()}, mirror.memory.get());

  if (!bounce_) bounce_ = for_queue(device_, kCopyBytes);
  const size_t element = size_of(tensor.dtype());
  const bool to_host = direction == Direction::kToHost;
  for (size_t first = 0; first < tensor.count(); first += kCopyBytes / element) {
    const Run run{first, std::min(kCopyBytes / element, tensor.count() - first)};
    const StagingMemory piece(mirror.memory, mirror.memory.get() + first * element);
    if (to_host) memory.copy(stream_, direction, run, bounce_.get());
    stream_then_queue();
    queue_->enqueue(
        Queue::Move{to_host ? bounce_ : piece, to_host ? piece : bounce_, run.count * element});
    queue_then_stream();
    if (!to_host) memory.copy(stream_, direction, run, bounce_.get());
  }
}

}  // namespace wiresum
