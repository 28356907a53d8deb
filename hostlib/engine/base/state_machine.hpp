// A state that can change only as a table allows. Its owner's table is the whole story of its life.
#pragma once

#include <stdexcept>

namespace wiresum {

template <typename State>
struct Transition {
  State from;
  State to;
};

// It begins in the first state that the table names.
template <const auto& Table>
class StateMachine {
 public:
  using State = decltype(Table[0].from);

  operator State() const { return state_; }

  void move_to(State next) {
    for (const auto& [from, to] : Table) {
      if (from == state_ && to == next) return void(state_ = next);
    }
    throw std::logic_error("the engine made a transition that its table lacks");
  }

 private:
  State state_ = Table[0].from;
};

}  // namespace wiresum
