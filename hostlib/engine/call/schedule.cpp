#include "schedule.hpp"

#include <algorithm>

namespace wiresum {

void Schedule::derive() {
  const auto refuse_if = [](bool wrong, const char* flaw) {
    if (wrong) throw std::invalid_argument(flaw);
  };
  refuse_if(depth == 0, "a schedule needs a depth");
  refuse_if(maxima_ahead >= depth, "a chunk would wait for the maximum of one that cannot begin");
  for (const Step& step : steps) {
    refuse_if(step.repeat == 0, "a step never runs");
    const bool receives_onto = step.action == Action::kReceive && step.source.count > 0;
    refuse_if(step.combine != Combine::kReplace && step.target.buffer < kSparse && !receives_onto &&
                  step.action != Action::kReduce,
              "a step combines outside the scratch");
    refuse_if((step.action == Action::kCopy || step.in_arena() || receives_onto) &&
                  step.source.count != step.target.count,
              "a step copies between spans of different lengths");
    refuse_if(receives_onto && step.combine == Combine::kReplace, "a step ignores its source");
    refuse_if(receives_onto && !step.carried, "a step does not say what its message carries");
    refuse_if(step.in_arena() && depth > 1, "the arena takes one chunk at a time");
    refuse_if(step.target.buffer == kInput && step.target.count > 0, "a step writes to the input");
    for (const auto& [buffer, offset, count] : {step.source, step.target, step.summary}) {
      if (count > 0 && buffer < kSparse) {
        const size_t end =
            offset + count + (buffer == kArena ? 0 : (step.repeat - 1) * step.stride);
        extents[buffer] = std::max(extents[buffer], end);
      } else if (count > 0 && buffer >= kScratch) {
        refuse_if(offset + count > scratches.at(buffer - kScratch).count,
                  "a step reaches beyond its schedule's scratch");
      }
    }
    chunks = std::max(chunks, step.first + step.repeat);
    if (step.action == Action::kNetworkMaximum) maxima = std::max(maxima, step.first + step.repeat);
    uses_network = uses_network || step.in_network();
    uses_arena = uses_arena || step.in_arena();
  }
  refuse_if(deferred_plan &&
                (!all_to_all_check || chunks != 1 || scratches.at(0).count < deferred_plan->stride),
            "a deferred plan needs all counts, one chunk before it, and a scratch");
}

}  // namespace wiresum
