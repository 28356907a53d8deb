// A file in memory that several processes share.
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>

#include <system_error>

#include "descriptor.hpp"

namespace wiresum {

class Mapping {
 public:
  // Takes the descriptor over, and maps the whole file. With -1, it is empty.
  explicit Mapping(int fd) : Mapping(Descriptor(fd)) {}

  // The same, but the file stays open.
  explicit Mapping(const Descriptor& file) {
    const int fd = file.get();
    struct stat status{};
    if (fd < 0 || fstat(fd, &status) != 0) return;
    void* memory = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    data_ = static_cast<uint8_t*>(memory);
    size_ = status.st_size;
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { unmap(); }

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

  void unmap() {
    if (data_ != nullptr) munmap(std::exchange(data_, nullptr), size_);
  }

 private:
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace wiresum
