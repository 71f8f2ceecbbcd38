#include "libs/engine/cache/budget.hpp"

#include <algorithm>
#include <bit>

#include "core/format_bytes.hpp"
#include "libs/engine/cache.hpp"
#include "libs/engine/drafter.hpp"

namespace aprhost::engine {
namespace {

using core::format_bytes;
using sdk::CacheKind;
using sdk::kPageTokens;
using sdk::Status;

// Enough rows to reuse each weight many times, and few enough for a step's values to stay in the cache.
constexpr uint64_t kChunkRows = 512;
// The default budget takes more than half of the free memory only to hold a context this long.
constexpr uint32_t kUsualContextTokens = 8192;
// A device that holds less is passed over.
constexpr uint32_t kLeastContextTokens = 1024;
constexpr uint64_t kDraftDivisor = 8;

uint64_t minus(uint64_t whole, uint64_t part) { return whole - std::min(whole, part); }

// The memory that the weights and the steps leave.
struct Room {
  // `returned_bytes` are those of a cache that this one replaces.
  explicit Room(const core::MemoryCost& cost, uint64_t returned_bytes = 0) {
    const uint64_t left = minus(cost.free_bytes, cost.weight_bytes + cost.working_bytes);
    // A guess refuses nothing, and whether weights that do not fit can be swapped is for the backend to say.
    all_bytes = cost.is_estimate || left == 0 ? UINT64_MAX : left;
    most_bytes = all_bytes / 10 * 9;
    const uint64_t promised = cost.cache_is_lazy ? minus(PromisedMemory::total_bytes(), returned_bytes) : 0;
    usual_bytes = minus(left, cost.mapped_bytes + promised) / 2;
  }

  uint64_t all_bytes;
  uint64_t most_bytes;   // That is taken unasked.
  uint64_t usual_bytes;  // It leaves as much again for other programs and other models.
};

class Divider {
 public:
  Divider(const sdk::Graph& graph, const core::MemoryCost& cost, const Workload& workload,
          const aprh_limits& limits)
      : cost_(cost), limits_(limits), window_(graph.largest_window()) {
    if (workload.outputs_per_sequence > 1) draft_rows_ = std::min(limits.max_outputs - 1, kMaxDraftTokens);
  }

  // The least budget that holds one sequence of this length.
  uint64_t bytes_for(uint32_t token_count) const {
    return cost_.cache_bytes(places(pages_for(std::min(token_count, limits_.max_positions)), 1));
  }

  // `max_positions` is zero if not even one page fits.
  aprh_limits within(uint64_t budget) const {
    // The whole context comes before sequences side by side. But if it is cut anyway, they get a quarter.
    const size_t whole = pages_for(limits_.max_positions);
    const bool is_whole = fits(places(whole, 1), budget);
    size_t holders = recent_count(limits_);
    for (; holders > 1; --holders) {
      const aprh_limits tried = places(whole, holders);
      const uint64_t unpaged = unpaged_bytes(tried);
      if (is_whole ? fits(tried, budget) && (unpaged <= budget / 2 || fits(all_pages(tried), budget))
                   : unpaged <= budget / 4 && fits(places(pages_for(kLeastContextTokens), holders), budget))
        break;
    }
    size_t context_pages = 0;
    for (size_t step = std::bit_floor(whole); step != 0; step /= 2) {
      if (context_pages + step <= whole && fits(places(context_pages + step, holders), budget))
        context_pages += step;
    }

    // The rest goes to pages, and what they cannot use to windows.
    aprh_limits limits = places(context_pages, holders);
    const aprh_limits most = all_pages(places(context_pages, recent_count(limits_)));
    limits.page_count += affordable(CacheKind::kPage, limits, most, budget);
    limits.window_page_count += affordable(CacheKind::kWindowPage, limits, most, budget);
    return limits;
  }

 private:
  // Pages for one context, and windows and states for `holders` sequences, running or ended.
  aprh_limits places(size_t context_pages, size_t holders) const {
    aprh_limits limits = limits_;
    limits.max_positions = std::min<size_t>(limits_.max_positions, context_pages * kPageTokens);
    limits.page_count = context_pages;
    if (window_ != 0) {
      limits.window_page_count = std::min(context_pages * std::min<size_t>(holders, limits.max_sequences),
                                          holders * window_pages_for(window_) + pages_for(limits.max_rows));
    }
    if (cost_.bytes_of(CacheKind::kState) != 0)
      limits.state_count = std::max<size_t>(holders, 2) + draft_rows_;
    return limits;
  }

  // With pages for every sequence to fill its context.
  static aprh_limits all_pages(aprh_limits limits) {
    limits.page_count = std::min<uint64_t>(uint64_t{limits.page_count} * limits.max_sequences, UINT32_MAX);
    return limits;
  }

  // How many more places of a kind the budget holds, up to those of `most`.
  uint32_t affordable(CacheKind kind, const aprh_limits& limits, const aprh_limits& most,
                      uint64_t budget) const {
    const uint64_t wanted =
        minus(std::min(sdk::place_count(most, kind), cost_.most_of(kind)), sdk::place_count(limits, kind));
    const uint64_t place_bytes = cost_.bytes_of(kind);
    return place_bytes == 0 ? wanted
                            : std::min(wanted, minus(budget, cost_.cache_bytes(limits)) / place_bytes);
  }

  uint64_t unpaged_bytes(aprh_limits limits) const {
    limits.page_count = 0;
    return cost_.cache_bytes(limits);
  }

  bool fits(const aprh_limits& limits, uint64_t budget) const {
    for (const CacheKind kind : {CacheKind::kPage, CacheKind::kWindowPage, CacheKind::kState}) {
      if (sdk::place_count(limits, kind) > cost_.most_of(kind)) return false;
    }
    return cost_.cache_bytes(limits) <= budget;
  }

  const core::MemoryCost& cost_;
  aprh_limits limits_;
  uint32_t window_;
  uint32_t draft_rows_ = 0;  // The most rows of a step that may be taken back.
};

// `is_given` says whether it is the user's budget that has cut the context, or the memory.
void require_context(const Divider& divider, const Workload& workload, const aprh_limits& fitted,
                     uint64_t budget, bool is_given) {
  const uint32_t least = is_given || workload.is_draft ? kPageTokens : kLeastContextTokens;
  const uint32_t needed = std::min(workload.context_tokens, workload.context_may_shrink ? least : UINT32_MAX);
  if (fitted.max_positions >= needed) return;
  const std::string need = sdk::concat("a context of ", needed, " tokens needs a KV cache of ",
                                       format_bytes(divider.bytes_for(needed)));
  if (budget >= divider.bytes_for(needed)) {
    sdk::fail(Status::kBackendUnavailable, need, ", but the device can address only ", fitted.max_positions,
              " tokens; lower --context");
  }
  if (is_given) {
    sdk::fail(Status::kBadArgument, need, ", but its budget is ", format_bytes(budget),
              "; raise --cache-size or lower --context");
  }
  sdk::fail(Status::kCannotLoad, "not enough memory: ", need, ", but only ", format_bytes(budget),
            " can be spared beside the weights; lower --context, or free some memory and set --cache-size");
}

}  // namespace

aprh_limits batch_limits(const Workload& workload) {
  const uint32_t sequences = workload.sequence_count;
  const uint32_t outputs = sequences * workload.outputs_per_sequence + workload.spare_outputs;
  const uint32_t rows = std::min(kChunkRows, uint64_t{workload.context_tokens} * sequences);
  return {.max_rows = std::max(rows, outputs),
          .max_outputs = outputs,
          .max_sequences = sequences,
          .max_positions = workload.context_tokens};
}

aprh_limits fit_cache(const sdk::Graph& graph, const core::MemoryCost& cost, const Workload& workload,
                      aprh_limits limits) {
  const Divider divider(graph, cost, workload, limits);
  const Room room(cost);
  uint64_t budget = workload.cache_bytes;
  if (budget == 0) {
    const uint32_t wanted = workload.context_may_shrink ? kUsualContextTokens : workload.context_tokens;
    budget = std::max(room.usual_bytes, std::min(room.most_bytes, divider.bytes_for(wanted)));
    // A device that takes its cache at once knows best whether the smallest fits.
    if (!cost.cache_is_lazy) budget = std::max(budget, divider.bytes_for(kLeastContextTokens));
  }
  if (workload.is_draft) budget = std::max(budget / kDraftDivisor, divider.bytes_for(kPageTokens));
  limits = divider.within(budget);
  require_context(divider, workload, limits, budget, workload.cache_bytes != 0);
  if (workload.cache_bytes != 0 && cost.cache_bytes(limits) > room.all_bytes) {
    sdk::fail(Status::kCannotLoad, "not enough memory: the KV cache would take ",
              format_bytes(cost.cache_bytes(limits)), ", but only ", format_bytes(room.all_bytes),
              " is free beside the weights; lower --cache-size or --context");
  }
  return limits;
}

aprh_limits refit_cache(const core::Program& current, const core::MemoryCost& cost,
                        const Workload& workload) {
  Workload next = workload;
  if (workload.cache_bytes != 0) next.context_tokens = current.limits().max_positions;
  aprh_limits limits = current.limits();
  limits.max_positions = next.context_tokens;
  const Divider divider(current.graph(), cost, next, limits);
  const Room room(cost, current.cost().cache_is_lazy ? cache_bytes(current) : 0);
  const uint64_t usual = workload.cache_bytes != 0 ? workload.cache_bytes : room.usual_bytes;
  const uint64_t budget =
      std::min(room.most_bytes, std::max(usual, divider.bytes_for(current.limits().max_positions)));
  limits = divider.within(budget);
  if (limits.max_positions < current.limits().max_positions)
    require_context(divider, next, limits, budget, false);
  return limits;
}

}  // namespace aprhost::engine
