// A program that calls `sys.exit` has its calls finished or dropped according to its status, which
// no code in the interpreter gets to see.
#pragma once

#include "engine.hpp"

namespace wiresum {

// Makes the process's exit wait until this closing engine has closed. With a status other than
// zero it fails first. The engine and its calls' memory must never be freed.
void decide_at_exit(Engine& engine, Outcome failure);

}  // namespace wiresum
