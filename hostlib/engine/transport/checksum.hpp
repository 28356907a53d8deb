// The check on a frame. It finds accidents, not attacks.
#pragma once

#include "bytes.hpp"

namespace wiresum {

uint32_t checksum(const void* data, size_t size);

}  // namespace wiresum
