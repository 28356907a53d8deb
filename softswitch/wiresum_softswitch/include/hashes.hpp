// The v1model hash algorithms that the embedded switch has, under their names in BMv2's JSON.
#pragma once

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

inline uint32_t reflected_crc(const uint8_t* bytes, size_t size, uint32_t polynomial,
                              uint32_t crc) {
  for (size_t i = 0; i < size; ++i) {
    crc ^= bytes[i];
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? polynomial : 0);
  }
  return crc;
}

inline uint64_t crc16(const uint8_t* bytes, size_t size) {
  return reflected_crc(bytes, size, 0xa001, 0);
}

inline uint64_t crc32(const uint8_t* bytes, size_t size) {
  return ~reflected_crc(bytes, size, 0xedb88320, ~0U);
}

}  // namespace softswitch::hashes
