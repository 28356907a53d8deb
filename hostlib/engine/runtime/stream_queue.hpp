// Keeps a queue's steps in order with the kernels of a CUDA stream.
//
// The two take turns by two counters in pinned memory. Before a step that needs the stream's
// earlier work, the stream writes the first, which the queue polls. After a step that the stream's
// later work needs, the queue writes the second, which the stream waits for.
//
// A request whose tensor is on the GPU sends or receives a *mirror* of it on the host, and the
// stream itself copies between the two. CUDA cannot see what the counters order, so it might put a
// copy on any other stream behind the wait that only this copy can end. For the same reason the
// queue's thread never calls CUDA.
#pragma once

#include "device_memory.hpp"
#include "queue.hpp"

namespace wiresum {

struct Mirror {
  // Gives a tensor on a GPU its mirror, and puts that in its place. Null for one on the host.
  static std::shared_ptr<const Mirror> replace(Tensor& tensor, bool is_read, bool is_written);

  Tensor original;
  StagingMemory memory;
  bool pinned;
  bool is_read;     // by a start
  bool is_written;  // by the time of its wait
};

// Any thread may call anything.
class StreamQueue {
 public:
  StreamQueue(std::shared_ptr<Queue> queue, Device& device, StreamHandle stream);

  // Gives the queue the step, and the stream what must come before and after it.
  void enqueue(Queue::Step step);

  // Keeps the queue from being idle until the stream is done with the steps so far.
  void catch_up();

  // Whether it is. After a failure the queue is idle even if it is not.
  bool stream_has_passed();

 private:
  // Whoever calls these holds `mutex_`.
  void order(Queue::Step step);
  void stream_then_queue();
  void queue_then_stream();
  void copy(const Mirror& mirror, Direction direction);

  template <typename Action>
  void guarded(Action action);

  std::shared_ptr<Queue> queue_;
  Device& device_;
  StreamHandle stream_;
  std::shared_ptr<Queue::Handoff> handoff_;

  std::mutex mutex_;       // for all below
  StagingMemory bounce_;   // pinned; a mirror that is not passes through it
  uint64_t reached_ = 0;   // the last value that the stream has been told to write
  uint64_t released_ = 0;  // and the last to wait for
  bool caught_up_ = true;  // that write is the last thing that the stream has been given
};

}  // namespace wiresum
