// A stretch of a tensor with one agreed summary, cut into blocks of one packet each.
#pragma once

#include <algorithm>

#include "lanes.hpp"
#include "tensor.hpp"

namespace wiresum {

class Segment {
 public:
  Segment(const Tensor& tensor, size_t first, size_t count, const Lanes& lanes, size_t max_words)
      : tensor_(tensor),
        first_(first),
        count_(count),
        lanes_(lanes),
        block_stripes_(max_words / lanes.stripe_words()),
        missing_(blocks()) {}

  size_t blocks() const { return ceil_div(count_, block_elements()); }
  bool summed() const { return missing_ == 0; }

  size_t words(size_t block) const {
    return ceil_div(length(block), lanes_.stripe_elements()) * lanes_.stripe_words();
  }

  // A block's elements change only when its result comes, so until then it can be packed again.
  void pack(size_t block, uint8_t* words) {
    const uint8_t* values = tensor_.read(start(block), length(block), spare_);
    lanes_.pack(block * block_stripes_, values, length(block), words);
  }

  void unpack(size_t block, const uint8_t* words) {
    tensor_.write(start(block), length(block), spare_, [&](uint8_t* values) {
      lanes_.unpack(block * block_stripes_, words, length(block), values);
    });
    --missing_;
  }

 private:
  size_t block_elements() const { return block_stripes_ * lanes_.stripe_elements(); }
  size_t start(size_t block) const { return first_ + block * block_elements(); }
  size_t length(size_t block) const {
    return std::min(block_elements(), count_ - block * block_elements());
  }

  const Tensor& tensor_;
  size_t first_;
  size_t count_;
  Lanes lanes_;
  size_t block_stripes_;
  size_t missing_;
  Bytes spare_;
};

}  // namespace wiresum
