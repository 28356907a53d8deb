// The v1model hash algorithms that the embedded switch has, under their names in BMv2's JSON.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace softswitch::hashes {

inline uint64_t identity(const uint8_t* bytes, size_t size) {
  uint64_t value = 0;
  for (size_t i = 0; i < size && i < sizeof(value); ++i) value = value << 8 | bytes[i];
  return value;
}

inline uint64_t csum16(const uint8_t* bytes, size_t size) {
  uint64_t sum = 0;
  for (size_t i = 0; i < size; ++i) sum += uint64_t{bytes[i]} << (i % 2 == 0 ? 8 : 0);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return sum ^ 0xffff;
}

template <uint32_t Polynomial>
uint32_t reflected_crc(const uint8_t* bytes, size_t size, uint32_t crc) {
  static constexpr auto kOfByte = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      uint32_t rest = byte;
      for (int bit = 0; bit < 8; ++bit) rest = rest >> 1 ^ ((rest & 1) != 0 ? Polynomial : 0);
      table[byte] = rest;
    }
    return table;
  }();
  for (size_t i = 0; i < size; ++i) crc = crc >> 8 ^ kOfByte[(crc ^ bytes[i]) & 0xff];
  return crc;
}

inline uint64_t crc16(const uint8_t* bytes, size_t size) {
  return reflected_crc<0xa001>(bytes, size, 0);
}

inline uint64_t crc32(const uint8_t* bytes, size_t size) {
  return ~reflected_crc<0xedb88320>(bytes, size, ~0U);
}

}  // namespace softswitch::hashes
