#include "exiting.hpp"

#include <cstdlib>

namespace wiresum {
namespace {

struct Undecided {
  Engine& engine;
  Outcome failure;
  pid_t process;
};

void decide(int status, void* argument) {
  const std::unique_ptr<Undecided> undecided(static_cast<Undecided*>(argument));
  if (undecided->process != getpid()) return;
  if (status != 0) undecided->engine.fail(undecided->failure);
  while (!undecided->engine.wait_closed(std::chrono::seconds(1))) {
  }
}

}  // namespace

void decide_at_exit(Engine& engine, Outcome failure) {
  on_exit(decide, new Undecided{engine, std::move(failure), getpid()});
}

}  // namespace wiresum
