#include "schedule.hpp"

#include <algorithm>

namespace wiresum {

Schedule::Schedule(std::vector<Step> steps, std::vector<Scratch> scratches, size_t depth,
                   bool all_to_all_check, std::optional<DeferredPlan> deferred_plan,
                   Encoding encoding)
    : steps_(std::move(steps)),
      scratches_(std::move(scratches)),
      depth_(depth),
      all_to_all_check_(all_to_all_check),
      deferred_plan_(std::move(deferred_plan)),
      encoding_(encoding) {
  if (depth_ == 0) throw std::invalid_argument("a schedule needs a depth");
  for (const Step& step : steps_) {
    if (step.repeat == 0) throw std::invalid_argument("a step never runs");
    if (step.combine != Combine::kReplace && step.target.buffer < kSparse) {
      throw std::invalid_argument("a step combines outside the scratch");
    }
    if (step.action == Action::kCopy && step.source.count != step.target.count) {
      throw std::invalid_argument("a step copies between spans of different lengths");
    }
    if (step.target.buffer == kInput && step.target.count > 0) {
      throw std::invalid_argument("a step writes to the input");
    }
    for (const Span& span : {step.source, step.target, step.summary}) cover(step, span);
    chunks_ = std::max(chunks_, step.first + step.repeat);
    uses_network_ = uses_network_ || step.in_network();
  }
  if (deferred_plan_ &&
      (!all_to_all_check_ || chunks_ != 1 || scratches_.at(0).count < deferred_plan_->stride)) {
    throw std::invalid_argument(
        "a deferred plan needs all counts, one chunk before it, and a scratch");
  }
}

void Schedule::cover(const Step& step, const Span& span) {
  if (span.count == 0 || span.buffer == kSparse) return;
  const size_t end = span.offset + span.count;
  if (span.buffer < kSparse) {
    extents_[span.buffer] = std::max(extents_[span.buffer], end + (step.repeat - 1) * step.stride);
  } else if (end > scratches_.at(span.buffer - kScratch).count) {
    throw std::invalid_argument("a step reaches beyond its schedule's scratch");
  }
}

}  // namespace wiresum
