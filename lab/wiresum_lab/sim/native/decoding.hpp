// The engine's and the switch's structures from words. wiresum_lab/sim/encoding.py writes them.
// The members of a braced list are read in order.
#pragma once

#include "call.hpp"
#include "device.hpp"
#include "job.hpp"
#include "words.hpp"

namespace sim::words {

inline int integer() { return int(number()); }
inline uint32_t address() { return uint32_t(number()); }

inline softswitch::ActionCall action_call() { return {integer(), list(number)}; }

inline softswitch::Key key() {
  softswitch::Key fields{};
  const std::vector<uint64_t> given = list(number);
  std::copy_n(given.begin(), std::min(given.size(), fields.size()), fields.begin());
  return fields;
}

inline softswitch::TableEntry table_entry() {
  return {key(), key(), int64_t(number()), action_call()};
}

inline softswitch::Replication replication() {
  softswitch::Replication groups;
  for (size_t left = number(); left > 0; --left) {
    const uint32_t id = address();
    groups[id] = list([] { return softswitch::Replica{address(), address()}; });
  }
  return groups;
}

inline std::optional<wiresum::Job> job() {
  if (number() == 0) return {};
  const std::vector<wiresum::Bytes> distinct = list(bytes);
  const auto pattern = [&] { return distinct.at(number()); };
  return wiresum::Job{integer(), list(address), list(pattern), list(address), number(), integer(),
                      integer(), integer(),     integer(),     integer(),     time(),   time()};
}

inline wiresum::Span span() { return {number(), number(), number()}; }

inline wiresum::Step step() {
  return {wiresum::Action(number()),  integer(), span(),   span(),   span(),
          wiresum::Combine(number()), integer(), number(), number(), number()};
}

inline std::optional<wiresum::DeferredPlan> deferred_plan() {
  if (number() == 0) return {};
  return wiresum::DeferredPlan{list([] { return list(integer); }), number(), number(), number(),
                               number()};
}

inline wiresum::Schedule schedule() {
  const auto scratch = [] { return wiresum::Scratch{wiresum::Dtype(number()), number()}; };
  return {list(step),    list(scratch),   number(),
          number() != 0, deferred_plan(), wiresum::Encoding(number())};
}

// Its tensors are offsets into the memory that both processes map.
inline wiresum::Collective collective(uint8_t* memory) {
  const auto dtype = wiresum::Dtype(number());
  const auto tensor = [&] {
    return wiresum::Tensor{memory + number(), dtype, {{number(), ptrdiff_t(size_of(dtype))}}};
  };
  return {text(),   std::make_shared<const wiresum::Schedule>(schedule()),
          tensor(), tensor(),
          false,    list(number)};
}

}  // namespace sim::words
