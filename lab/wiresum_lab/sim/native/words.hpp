// The conversation with wiresum_lab.sim.process: 64-bit words, on standard input and output.
#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>

#include "bytes.hpp"

namespace sim::words {

struct Ended : std::exception {};

inline void read(void* to, size_t size) {
  if (size > 0 && fread_unlocked(to, size, 1, stdin) != 1) throw Ended();
}

inline uint64_t number() {
  uint64_t word = 0;
  read(&word, sizeof(word));
  return word;
}

inline wiresum::Time time() { return wiresum::Time(number()); }
inline double real() { return wiresum::bit_cast<double>(number()); }

// Each of these has its length before it.
template <typename Read>
auto list(Read read_one) {
  std::vector<decltype(read_one())> items;
  size_t left = number();
  items.reserve(left);
  for (; left > 0; --left) items.push_back(read_one());
  return items;
}

inline wiresum::Bytes bytes() {
  wiresum::Bytes data(number());
  read(data.data(), data.size());
  return data;
}

inline std::string text() {
  const wiresum::Bytes data = bytes();
  return {data.begin(), data.end()};
}

inline void put(uint64_t word) { fwrite_unlocked(&word, sizeof(word), 1, stdout); }
inline void put(wiresum::Time time) { put(uint64_t(time.count())); }

template <typename Data>
void put_bytes(const Data& data) {
  put(data.size());
  fwrite_unlocked(data.data(), 1, data.size(), stdout);
}

}  // namespace sim::words
