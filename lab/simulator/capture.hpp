// The first bytes of every frame on one link, added to a pcap file that already has its header.
#pragma once

#include <array>
#include <cerrno>
#include <fstream>
#include <string>
#include <system_error>

#include "events.hpp"

namespace sim {

// There are more links than a process may have open files, so each is open only to be written.
class Capture {
 public:
  Capture(std::string path, size_t kept) : path_(std::move(path)), kept_(kept) {}

  void add(Time when, const Bytes& frame, size_t size) {
    const uint64_t nanos = when.count();
    const auto kept = uint32_t(std::min(frame.size(), kept_));
    const std::array record{uint32_t(nanos / kSecond), uint32_t(nanos % kSecond), kept,
                            uint32_t(size)};
    unwritten_.append(reinterpret_cast<const char*>(record.data()), sizeof(record));
    unwritten_.append(frame.begin(), frame.begin() + kept);
    if (unwritten_.size() >= kMostUnwritten) write();
  }

  void write() {
    std::ofstream file(path_, std::ios::binary | std::ios::app);
    if (!(file << unwritten_ << std::flush)) {
      throw Error("cannot write " + path_ + ": " + std::generic_category().message(errno));
    }
    unwritten_.clear();
  }

 private:
  static constexpr uint64_t kSecond = 1'000'000'000;
  static constexpr size_t kMostUnwritten = 32 << 10;

  std::string path_;
  size_t kept_;
  std::string unwritten_;
};

}  // namespace sim
