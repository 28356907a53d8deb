#include "descriptor.hpp"

#include <pthread.h>

#include <mutex>
#include <set>

namespace wiresum {
namespace {

// Every descriptor that a Descriptor of this process owns.
struct Registry {
  std::mutex mutex;
  std::set<int> open;
  uint64_t generation = 0;  // one more in each forked child
};

Registry& registry();

void close_all_in_child() {
  for (const int fd : std::exchange(registry().open, {})) ::close(fd);
  ++registry().generation;
  registry().mutex.unlock();
}

// It is never destroyed, since an engine's thread may outlast the exit handlers.
Registry& registry() {
  static Registry* const only = [] {
    pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                   close_all_in_child);
    return new Registry;
  }();
  return *only;
}

}  // namespace

Descriptor::Descriptor(int fd) : fd_(fd) {
  if (fd < 0) return;
  const std::lock_guard lock(registry().mutex);
  registry().open.insert(fd);
  generation_ = registry().generation;
}

void Descriptor::close() {
  const int fd = std::exchange(fd_, -1);
  if (fd < 0) return;
  const std::lock_guard lock(registry().mutex);
  if (generation_ != registry().generation) return;  // the child may be using its number anew
  registry().open.erase(fd);
  ::close(fd);
}

}  // namespace wiresum
