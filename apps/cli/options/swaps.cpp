#include "apps/cli/options/swaps.hpp"

#include <algorithm>
#include <charconv>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::app {

Options swap_options() {
  return {{"swap-backend", "NAME@N", "go on on another backend after N tokens; repeatable", true},
          {"swap-replay", "", "at a swap, compute the cache again instead of moving it"}};
}

SwapPlan::SwapPlan(const Invocation& invocation)
    : transfer_(invocation.has("swap-replay") ? engine::Transfer::kReplay : engine::Transfer::kMove) {
  for (const std::string& text : invocation.texts("swap-backend")) {
    const size_t at = text.rfind('@');
    Entry entry{sdk::lower_case(text.substr(0, at))};
    const char* end = text.data() + text.size();
    const auto [stop, problem] = std::from_chars(text.data() + (at + 1), end, entry.after_tokens);
    if (at == std::string::npos || problem != std::errc() || stop != end) {
      sdk::fail(sdk::Status::kBadArgument, "--swap-backend needs NAME@N, such as cpu@8, not '", text, "'");
    }
    core::find_backend(invocation.registry(), entry.backend);
    pending_.push_back(std::move(entry));
  }
  std::ranges::stable_sort(pending_, {}, &Entry::after_tokens);
}

void SwapPlan::swap_if_due(runtime::Runner& runner, size_t token_count) {
  while (next_due() <= token_count) {
    try {
      runner.swap(take_next(), transfer_);
    } catch (const sdk::Error& error) {
      sdk::warn("the swap failed, so the reply goes on on ", runner.status().backend, ": ", error.what());
    }
  }
}

std::string SwapPlan::take_next() {
  std::string backend = std::move(pending_.front().backend);
  pending_.pop_front();
  return backend;
}

}  // namespace aprhost::app
