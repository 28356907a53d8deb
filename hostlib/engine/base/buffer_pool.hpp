// Long buffers that have been used, and can be used again. A new one would have to be filled with
// zeros, and often mapped page by page, which costs more than the copy that it is wanted for.
#pragma once

#include <algorithm>

#include "bytes.hpp"

namespace wiresum {

class BufferPool {
 public:
  // It keeps nothing until it is given room, since a simulation has thousands of pools.
  void add_room(size_t bytes) { room_ += bytes; }

  // Of this size, and with any contents.
  Bytes take(size_t size) {
    const auto fits = [size](const Bytes& kept) {
      return size <= kept.capacity() && kept.capacity() <= 2 * size;
    };
    const auto found =
        size < kShortest ? kept_.rend() : std::find_if(kept_.rbegin(), kept_.rend(), fits);
    if (found == kept_.rend()) return Bytes(size);
    Bytes buffer = remove(std::prev(found.base()));
    buffer.resize(size);
    return buffer;
  }

  // The oldest give way, so that the pool follows the sizes that are in use.
  void give(Bytes buffer) {
    if (buffer.capacity() < kShortest) return;
    while (!kept_.empty() && buffer.capacity() > room_) remove(kept_.begin());
    if (buffer.capacity() > room_) return;
    room_ -= buffer.capacity();
    kept_.push_back(std::move(buffer));
  }

 private:
  static constexpr size_t kShortest = 16 << 10;  // the allocator itself reuses shorter ones well

  Bytes remove(std::vector<Bytes>::iterator place) {
    Bytes buffer = std::move(*place);
    kept_.erase(place);
    room_ += buffer.capacity();
    return buffer;
  }

  std::vector<Bytes> kept_;  // the latest last, which is likeliest to be in a cache
  size_t room_ = 0;
};

}  // namespace wiresum
