#include "sparse.hpp"

#include <algorithm>

namespace wiresum {
namespace {

constexpr int kDigitBits = 7;
constexpr uint8_t kMoreDigits = 1U << kDigitBits;

template <typename Entries>
auto first_from(Entries& entries, size_t place) {
  return std::partition_point(entries.begin(), entries.end(),
                              [place](const auto& entry) { return entry.place < place; });
}

template <typename Entries>
Entries decode(size_t first, size_t count, const uint8_t* message, size_t size) {
  const auto require = [](bool sound) {
    if (!sound) throw std::runtime_error("a peer's part of a sum is damaged");
  };
  Entries entries;
  for (size_t read = 0, next = first; read < size; ++next) {
    uint8_t digit = kMoreDigits;
    for (int shift = 0; digit >= kMoreDigits; shift += kDigitBits) {
      require(read < size && shift < 32);
      digit = message[read++];
      next += size_t(digit % kMoreDigits) << shift;
    }
    auto& [place, value] = entries.emplace_back();
    require(next < first + count && size - read >= sizeof(value));
    place = uint32_t(next);
    std::memcpy(&value, message + read, sizeof(value));
    read += sizeof(value);
  }
  return entries;
}

template <typename Iterator, typename Entries>
Entries added(Iterator own, Iterator end, const Entries& given) {
  Entries sums;
  sums.reserve(given.size() + size_t(end - own));
  for (auto entry : given) {
    while (own != end && own->place < entry.place) sums.push_back(*own++);
    if (own != end && own->place == entry.place) entry.value += (own++)->value;
    sums.push_back(entry);
  }
  sums.insert(sums.end(), own, end);
  return sums;
}

}  // namespace

Sparse::Sparse(Dtype element) : dtype_(element == Dtype::kFloat64 ? element : Dtype::kFloat32) {
  if (dtype_ == Dtype::kFloat64) entries_ = std::vector<Entry<double>>();
}

void Sparse::insert(size_t first, Dtype dtype, const uint8_t* values, const Places& places) {
  in_use_ = true;
  const size_t width = size_of(dtype);
  const auto insert_into = [&](auto& entries) {
    auto entry = entries.insert(first_from(entries, first), places.size(), {});
    for (const uint32_t place : places) {
      entry->place = uint32_t(first + place);
      auto* value = reinterpret_cast<uint8_t*>(&(entry++)->value);
      convert(dtype, values + place * width, dtype_, value, 1, 1);
    }
  };
  std::visit(insert_into, entries_);
}

void Sparse::encode(size_t first, size_t count, Bytes& message) const {
  const auto encode_from = [&](const auto& entries) {
    size_t next = first;
    const auto end = first_from(entries, first + count);
    for (auto entry = first_from(entries, first); entry != end; ++entry) {
      size_t skipped = entry->place - next;
      for (; skipped >= kMoreDigits; skipped >>= kDigitBits) {
        message.push_back(uint8_t(skipped | kMoreDigits));
      }
      message.push_back(uint8_t(skipped));
      const auto* value = reinterpret_cast<const uint8_t*>(&entry->value);
      message.insert(message.end(), value, value + sizeof(entry->value));
      next = entry->place + 1;
    }
  };
  std::visit(encode_from, entries_);
}

void Sparse::absorb(size_t first, size_t count, Combine how, const uint8_t* message, size_t size) {
  const auto absorb_into = [&](auto& entries) {
    auto given = decode<std::decay_t<decltype(entries)>>(first, count, message, size);
    const auto own = first_from(entries, first);
    const auto end = first_from(entries, first + count);
    if (how == Combine::kSum) given = added(own, end, given);
    entries.insert(entries.erase(own, end), given.begin(), given.end());
  };
  std::visit(absorb_into, entries_);
}

void Sparse::scatter(const Slice& target, int divisor) const {
  Bytes spare;
  const auto scatter_from = [&](const auto& entries) {
    const auto end = first_from(entries, target.count);
    for (auto entry = entries.begin(); entry != end; ++entry) {
      const auto* value = reinterpret_cast<const uint8_t*>(&entry->value);
      target.part(entry->place, 1).write(spare, [&](uint8_t* to) {
        convert(dtype_, value, target.dtype(), to, 1, divisor);
      });
    }
  };
  std::visit(scatter_from, entries_);
}

}  // namespace wiresum
