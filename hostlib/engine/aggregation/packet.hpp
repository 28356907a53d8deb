// A datagram of the in-network sum: a header, and its words.
#pragma once

#include "roster.hpp"

namespace wiresum {

class Packet {
 public:
  // With zeroed words.
  explicit Packet(const Header& header);

  // Nothing if the datagram is not whole, or fails its check. One whose header cannot name all who
  // are in it is not checked, and proves nothing until it is part of a whole sum.
  static std::optional<Packet> parse(const uint8_t* data, size_t size, const Roster& roster);

  Header& header() { return *reinterpret_cast<Header*>(bytes_.data()); }
  const Header& header() const { return *reinterpret_cast<const Header*>(bytes_.data()); }
  uint8_t* payload() { return bytes_.data() + sizeof(Header); }
  const uint8_t* payload() const { return bytes_.data() + sizeof(Header); }
  size_t size() const { return bytes_.size(); }
  Bytes bytes() && { return std::move(bytes_); }

  // Sets the check, once the payload is in place.
  void seal(const Roster& roster) { header().check = check(roster).value_or(0); }
  bool is_sound(const Roster& roster) const { return check(roster) == uint32_t(header().check); }

  // What a switch does. The two have one shape.
  void combine(const Packet& other);

 private:
  explicit Packet(Bytes bytes) : bytes_(std::move(bytes)) {}

  std::optional<uint32_t> check(const Roster& roster) const;

  Bytes bytes_;
};

}  // namespace wiresum
