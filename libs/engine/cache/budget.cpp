#include "libs/engine/cache/budget.hpp"

#include <algorithm>
#include <bit>

#include "aprhost/sdk/log.hpp"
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
// However many a backend prefers. Requests that arrive, and cancellations, wait for a whole step.
constexpr uint64_t kMostRows = 8192;
// More rows may take this part of the memory that the weights and the context leave.
constexpr uint64_t kRowsDivisor = 4;
// No device is used for less.
constexpr uint32_t kLeastContextTokens = 1024;
constexpr uint64_t kDraftDivisor = 8;
// Where the weights do not fit, a cache that could be smaller takes this part of the memory.
constexpr uint64_t kCrowdedDivisor = 4;
// With less page cache than this, mapped weights would be dropped before they are used.
constexpr uint64_t kLeastPageCacheBytes = 16 << 20;

uint64_t minus(uint64_t whole, uint64_t part) { return whole - std::min(whole, part); }

// The memory that the weights and the steps leave.
struct Room {
  // `returned_bytes` are those of a cache that this one replaces.
  explicit Room(const core::MemoryCost& cost, uint64_t returned_bytes = 0) {
    const uint64_t left =
        minus(cost.free_bytes, cost.weight_bytes + cost.working_bytes + cost.page_cache_bytes);
    // A guess refuses nothing, and whether weights that do not fit can be swapped is for the backend to say.
    all_bytes = cost.is_estimate || left == 0 ? UINT64_MAX : left;
    most_bytes = all_bytes / 10 * 9;
    // The working bytes are a bound, and a device that takes its cache at once knows best what fits.
    tried_bytes =
        cost.cache_is_lazy ? most_bytes : std::max(all_bytes, minus(cost.free_bytes, cost.weight_bytes));
    const uint64_t promised = cost.cache_is_lazy ? minus(PromisedMemory::total_bytes(), returned_bytes) : 0;
    usual_bytes = minus(left, cost.mapped_bytes - cost.page_cache_bytes + promised) / 2;
  }

  uint64_t all_bytes;
  uint64_t most_bytes;   // That is taken unasked.
  uint64_t tried_bytes;  // That is asked of the device for work that cannot do with less.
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

// The length that the default budget stretches to hold.
uint32_t wanted_context(const Workload& workload) {
  return std::min(workload.context_tokens, workload.context_may_shrink ? kUsualContextTokens : UINT32_MAX);
}

// `is_given` says whether the budget is the user's.
uint32_t least_context(const Workload& workload, bool is_given) {
  if (!workload.context_may_shrink && !workload.is_draft) return workload.context_tokens;
  return std::min(workload.context_tokens, is_given || workload.is_draft ? kPageTokens : kLeastContextTokens);
}

// The memory in which Room::most_bytes holds a cache.
uint64_t with_margin(uint64_t cache_bytes) { return (cache_bytes / 9 + 1) * 10; }

// The memory for the cache without which the workload is refused.
uint64_t needed_room(const Divider& divider, const core::MemoryCost& cost, const Workload& workload) {
  if (workload.fills_every_context) return with_margin(cost.cache_bytes(divider.within(UINT64_MAX)));
  if (workload.cache_bytes != 0 && !workload.is_draft)
    return cost.cache_bytes(divider.within(workload.cache_bytes));
  return with_margin(divider.bytes_for(least_context(workload, false)));
}

uint64_t default_budget(const Divider& divider, const core::MemoryCost& cost, const Workload& workload,
                        uint32_t needed_tokens) {
  const Room room(cost);
  const uint64_t wanted = divider.bytes_for(wanted_context(workload));
  const uint64_t usual = std::max(room.usual_bytes, std::min(room.most_bytes, wanted));
  if (cost.cache_is_lazy) return workload.is_draft ? usual / kDraftDivisor : usual;
  // The model is compiled after its drafter, and may need all that this leaves.
  if (workload.is_draft) return std::min(usual / kDraftDivisor, wanted);
  if (wanted <= room.all_bytes) return std::max(usual, wanted);
  const uint64_t needed = divider.bytes_for(needed_tokens);
  return needed <= room.tried_bytes ? std::max(usual, needed) : usual;
}

aprh_limits fit_every_context(const sdk::Graph& graph, core::MemoryCost cost, const Workload& workload,
                              aprh_limits limits) {
  cost.max_places.fill(UINT32_MAX);  // The backend refuses what it cannot address.
  limits = Divider(graph, cost, workload, limits).within(UINT64_MAX);
  const uint64_t most = Room(cost).tried_bytes;
  if (cost.cache_bytes(limits) <= most) return limits;
  sdk::fail(Status::kCannotLoad, "not enough memory: ", workload.sequence_count, " x ",
            workload.context_tokens, " tokens need a KV cache of ", format_bytes(cost.cache_bytes(limits)),
            ", but only ", format_bytes(most), " can be spared beside the weights");
}

// `is_given` says whether it is the user's budget that has cut the context, or the memory.
void require_context(const Divider& divider, uint32_t needed, const aprh_limits& fitted, uint64_t budget,
                     bool is_given) {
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
                      aprh_limits limits, bool last_device) {
  if (workload.fills_every_context) return fit_every_context(graph, cost, workload, limits);
  const Divider divider(graph, cost, workload, limits);
  const bool is_given = workload.cache_bytes != 0;
  const bool may_pass = !last_device && !is_given && !workload.is_draft;
  const uint32_t needed = may_pass ? wanted_context(workload) : least_context(workload, is_given);
  uint64_t budget = is_given ? workload.cache_bytes / (workload.is_draft ? kDraftDivisor : 1)
                             : default_budget(divider, cost, workload, needed);
  if (workload.is_draft) budget = std::max(budget, divider.bytes_for(kPageTokens));
  limits = divider.within(budget);
  require_context(divider, needed, limits, budget, is_given);
  if (const Room room(cost); is_given && cost.cache_bytes(limits) > room.all_bytes) {
    sdk::fail(Status::kCannotLoad, "not enough memory: the KV cache would take ",
              format_bytes(cost.cache_bytes(limits)), ", but only ", format_bytes(room.all_bytes),
              " is free beside the weights; lower --cache-size or --context");
  }
  return limits;
}

uint64_t least_cache_bytes(const sdk::Graph& graph, const core::MemoryCost& cost, const Workload& workload) {
  return Divider(graph, cost, workload, batch_limits(workload)).bytes_for(workload.context_tokens);
}

aprh_limits refit_cache(const core::Program& current, const core::MemoryCost& cost, const Workload& workload,
                        uint32_t max_rows) {
  Workload next = workload;
  if (workload.cache_bytes != 0) next.context_tokens = current.limits().max_positions;
  aprh_limits limits = current.limits();
  limits.max_positions = next.context_tokens;
  if (max_rows != 0) limits.max_rows = max_rows;
  const Divider divider(current.graph(), cost, next, limits);
  const Room room(cost, current.cost().cache_is_lazy ? cache_bytes(current) : 0);
  const uint64_t usual = workload.cache_bytes != 0 ? workload.cache_bytes : room.usual_bytes;
  // Without a stated cost, nothing says that the device holds more than a usual context.
  const uint32_t kept =
      std::min(current.limits().max_positions, cost.is_estimate ? wanted_context(workload) : UINT32_MAX);
  const uint64_t budget = std::min(room.most_bytes, std::max(usual, divider.bytes_for(kept)));
  limits = divider.within(budget);
  if (limits.max_positions < current.limits().max_positions)
    require_context(divider, least_context(next, false), limits, budget, false);
  return limits;
}

Sizes fit_weights(const sdk::Graph& graph, const Workload& workload, aprh_limits limits,
                  const std::function<core::MemoryCost(const aprh_limits&)>& cost_of) {
  limits.weight_room = 0;
  const Sizes unlimited = {limits, cost_of(limits)};
  const core::MemoryCost& first = unlimited.cost;
  if (limits.weights == APRH_WEIGHTS_PACKED || first.is_estimate) return unlimited;

  const Divider divider(graph, first, workload, limits);
  const uint64_t spare = minus(first.free_bytes, first.working_bytes);
  const uint64_t needed = needed_room(divider, first, workload);
  const bool is_forced = limits.weights == APRH_WEIGHTS_MAPPED;
  if (!is_forced && first.weight_bytes + needed <= spare) return unlimited;

  const uint64_t wanted = with_margin(divider.bytes_for(wanted_context(workload)));
  const uint64_t for_cache = std::max(needed, std::min(wanted, spare / kCrowdedDivisor));
  uint64_t room = minus(spare, for_cache);
  // Other caches, such as a draft model's, can take memory from the page cache, but not from copies.
  if (first.cache_is_lazy) room -= std::min(PromisedMemory::total_bytes(), room / 2);
  limits.weight_room = std::max<uint64_t>(room, 1);
  core::MemoryCost cost = cost_of(limits);
  if (is_forced ? cost.mapped_bytes == 0 : cost.weight_bytes >= first.weight_bytes) return unlimited;
  // Computing from the file takes working memory of its own.
  if (cost.working_bytes > first.working_bytes) {
    limits.weight_room = std::max<uint64_t>(minus(room, cost.working_bytes - first.working_bytes), 1);
    cost = cost_of(limits);
  }
  cost.free_bytes = first.free_bytes;  // It is measured anew each time, but the plan must add up.

  const uint64_t left = minus(cost.free_bytes, cost.weight_bytes + cost.working_bytes);
  cost.page_cache_bytes =
      std::min(cost.mapped_bytes, std::max(minus(left, for_cache), std::min(kLeastPageCacheBytes, left / 2)));
  return {limits, cost};
}

Sizes choose_rows(const sdk::Graph& graph, const Workload& workload,
                  const std::function<Sizes(uint32_t max_rows)>& sizes_for) {
  const Sizes usual = sizes_for(batch_limits(workload).max_rows);
  // A draft model is compiled first, and cannot know what the model will need.
  if (workload.is_draft) return usual;
  const bool is_exact = workload.cache_bytes != 0 || workload.fills_every_context;
  const uint32_t kept =
      std::min(usual.limits.max_positions, is_exact ? UINT32_MAX : wanted_context(workload));
  const auto needed_bytes = [&](const Sizes& sizes) {
    return sizes.cost.fixed_bytes() +
           (is_exact ? sizes.cost.cache_bytes(sizes.limits)
                     : Divider(graph, sizes.cost, workload, sizes.limits).bytes_for(kept));
  };
  const uint64_t spare = minus(usual.cost.free_bytes, needed_bytes(usual)) / kRowsDivisor;
  const uint64_t tokens = uint64_t{usual.limits.max_positions} * workload.sequence_count;
  uint64_t rows = std::min({uint64_t{usual.cost.preferred_rows}, tokens, kMostRows});
  for (; rows > usual.limits.max_rows && spare != 0; rows = std::bit_floor(rows - 1)) {
    try {
      const Sizes more = sizes_for(rows);
      if (more.limits.max_positions >= kept && minus(needed_bytes(more), needed_bytes(usual)) <= spare)
        return more;
    } catch (const sdk::Error& error) {
      sdk::debug("no steps of ", rows, " rows: ", error.what());
    }
  }
  return usual;
}

}  // namespace aprhost::engine
