#include "core/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/threads.hpp"
#include "core/team.hpp"
#include "core/topology/contention.hpp"
#include "core/topology/team_layout.hpp"

namespace aprhost::core {
namespace {

// Whether this thread holds a lease or is one of the pool's.
thread_local bool is_in_a_team = false;
thread_local ContentionWatch contention_watch;

enum class Pinning { kNone, kToNodes, kAsLaidOut };

std::vector<Core> cores_to_pin_to() {
  const char* refusal = std::getenv("APRHOST_NO_PINNING");
  if (refusal != nullptr && *refusal != '\0') return {};
  std::vector<Core> cores = useful_cores(Machine::get().cores(), allowed_processors());
  seat_caller(cores, ::sched_getcpu());
  return cores;
}

// By node. Empty for a team on one.
std::vector<ProcessorSet> processors_by_node(const TeamLayout& layout) {
  const Seating& seating = layout.seating();
  if (seating.nodes.size() == 1) return {};
  std::vector<ProcessorSet> sets(seating.nodes.size());
  for (unsigned seat = 0; seat < seating.size(); ++seat)
    sets[seating.seats[seat].node] |= *layout.processors(seat);
  return sets;
}

// Divides the processors evenly among the leased teams. A released team keeps its helpers until others need
// them and is the next of its size to be leased, so the steps of a model and its drafter move no thread.
// Every layout counts on having the machine to itself, so teams are pinned only while they take turns,
// and to cores only while no other program competes for them.
class ThreadPool {
 public:
  struct alignas(128) Helper {
    std::atomic<Team::Seat*> post = nullptr;
    std::atomic<const ProcessorSet*> processors = nullptr;  // It moves there before its next loop.
    Sleepers posted;
  };

  // A team, and what only the pool knows of it.
  struct Crew {
    Crew(std::span<const Core> cores, unsigned size)
        : layout(cores, size), node_sets(processors_by_node(layout)), team(layout.seating()) {
      helpers.reserve(size);
    }

    const ProcessorSet* processors(unsigned seat) const {
      if (pinning == Pinning::kAsLaidOut) return layout.processors(seat);
      if (pinning == Pinning::kNone || node_sets.empty()) return nullptr;
      return &node_sets[layout.seating().seats[seat].node];
    }

    const TeamLayout layout;
    const std::vector<ProcessorSet> node_sets;
    Team team;
    std::vector<Helper*> helpers;  // Of seat 1 and on.
    size_t quota = 0;              // How many it is to have.
    bool is_leased = false;
    Pinning pinning = Pinning::kAsLaidOut;
  };

  Crew& lease(unsigned size) {
    std::unique_lock lock(mutex_);
    Crew* best = nullptr;
    for (Crew& crew : crews_) {
      if (crew.is_leased || crew.team.size() != size) continue;
      if (best == nullptr || crew.helpers.size() > best->helpers.size()) best = &crew;
    }
    if (best == nullptr) best = &crews_.emplace_back(cores_, size);
    best->is_leased = true;
    divide();
    // The caller is not ours to pin: it starts threads and processes, which would inherit that.
    const ProcessorSet* processors = best->processors(0);
    lock.unlock();
    if (processors != nullptr) move_to(*processors);
    if (best->layout.processors(0) != nullptr) watch_for_contention();
    return *best;
  }

  const TeamLayout& layout(unsigned size) {
    const std::scoped_lock lock(mutex_);
    const auto crew = std::ranges::find(crews_, size, [](const Crew& any) { return any.team.size(); });
    return (crew != crews_.end() ? *crew : crews_.emplace_back(cores_, size)).layout;
  }

  void release(Crew& crew) {
    const std::scoped_lock lock(mutex_);
    crew.is_leased = false;
    if (std::ranges::any_of(crews_, &Crew::is_leased)) next_division_ = Clock::now() + kGrace;
  }

  // Called within loops, so that a long one gets the threads that another team has left.
  void divide_if_due() {
    const Clock::time_point due = next_division_.load(std::memory_order_relaxed);
    if (due == kNever || Clock::now() < due) return;
    const std::scoped_lock lock(mutex_);
    divide();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();
  // Longer than the host's work between two steps. Helpers that went off to pack another model's weights
  // would miss the next step.
  static constexpr std::chrono::milliseconds kGrace{50};
  // Two models or programs that compute at once often pause, and the threads must not be pinned anew each
  // time.
  static constexpr std::chrono::milliseconds kPinningPause{500};

  // Threads go on watching once they are free, so they stay free for as long as they have rivals.
  void watch_for_contention() {
    if (!contention_watch.finds_contention()) return;
    const Clock::time_point now = Clock::now();
    if (contended_until_.exchange(now + kPinningPause) > now) return;
    const std::scoped_lock lock(mutex_);
    set_pinning();
  }

  // These need the lock, and throw nothing.
  void divide() {
    next_division_ = kNever;
    set_quotas();
    set_pinning();
    // Helpers that go on to another team are the last to become idle, and so never sleep.
    const size_t sleeper_count = idle_.size();
    for (Crew& crew : crews_) {
      if (crew.helpers.size() <= crew.quota) continue;
      for (; crew.helpers.size() > crew.quota; crew.helpers.pop_back()) idle_.push_back(crew.helpers.back());
      crew.team.set_width(crew.helpers.size() + 1);
      shrunken_.push_back(&crew.team);
    }
    for (Crew& crew : crews_) {
      while (crew.helpers.size() < crew.quota && (!idle_.empty() || start_helper())) {
        Helper& helper = *crew.helpers.emplace_back(idle_.back());
        idle_.pop_back();
        helper.processors = crew.processors(crew.helpers.size());
        helper.post = &crew.team.seat(crew.helpers.size());
        helper.posted.wake_all();
        crew.team.set_width(crew.helpers.size() + 1);
      }
    }
    for (size_t i = sleeper_count; i < idle_.size(); ++i) idle_[i]->post = nullptr;
    for (; !shrunken_.empty(); shrunken_.pop_back()) shrunken_.back()->wake_helpers();
  }

  void set_quotas() {
    // A caller that asks for more threads than there are processors gets them.
    size_t thread_count = processor_count_;
    size_t caller_count = 0;
    for (Crew& crew : crews_) {
      crew.quota = 0;
      if (!crew.is_leased) continue;
      thread_count = std::max<size_t>(thread_count, crew.team.size());
      ++caller_count;
    }
    size_t left = std::min(thread_count - std::min(thread_count, caller_count), most_helpers_);
    for (size_t before = 0; left != before;) {
      before = left;
      for (Crew& crew : crews_) {
        if (!crew.is_leased) continue;
        const size_t share = std::max<size_t>(before / caller_count, 1);
        const size_t count = std::min({share, left, crew.team.size() - 1 - crew.quota});
        crew.quota += count;
        left -= count;
      }
    }
    for (Crew& crew : crews_) {
      if (crew.is_leased) continue;
      crew.quota = std::min(crew.helpers.size(), left);
      left -= crew.quota;
    }
  }

  void set_pinning() {
    const Clock::time_point now = Clock::now();
    if (std::ranges::count_if(crews_, &Crew::is_leased) > 1) pinned_from_ = now + kPinningPause;
    Pinning pinning = now < contended_until_.load() ? Pinning::kToNodes : Pinning::kAsLaidOut;
    if (now < pinned_from_) pinning = Pinning::kNone;
    for (Crew& crew : crews_) {
      if (std::exchange(crew.pinning, pinning) == pinning) continue;
      for (size_t i = 0; i < crew.helpers.size(); ++i) crew.helpers[i]->processors = crew.processors(i + 1);
    }
  }

  bool start_helper() {
    if (helpers_.size() == most_helpers_) return false;
    try {
      idle_.reserve(helpers_.size() + 1);
      shrunken_.reserve(helpers_.size() + 1);
      std::list<Helper> added(1);
      std::thread([this, &helper = added.front()] { help(helper); }).detach();
      idle_.push_back(&added.front());
      helpers_.splice(helpers_.end(), added);
      return true;
    } catch (const std::exception& error) {
      most_helpers_ = helpers_.size();
      sdk::warn("computing on ", most_helpers_ + 1, " threads, since no more can be started: ", error.what());
      return false;
    }
  }

  [[noreturn]] void help(Helper& helper) {
    is_in_a_team = true;
    Pin pin;
    const std::function<void()> take_place = [&] {
      if (cores_.empty()) return;
      watch_for_contention();
      pin.set(helper.processors);
    };
    for (;;) {
      if (Team::Seat* seat = helper.post) {
        seat->team->serve(*seat, helper.post, take_place);
        continue;
      }
      helper.posted.sleep_until([&] { return helper.post != nullptr; });
    }
  }

  const unsigned processor_count_ = default_thread_count();
  const std::vector<Core> cores_ = cores_to_pin_to();
  std::atomic<Clock::time_point> next_division_ = kNever;
  std::atomic<Clock::time_point> contended_until_ = Clock::time_point();
  std::mutex mutex_;  // Guards the rest, and each crew but for its team.
  // Neither is ever destroyed, since a helper may be on its way to a seat that is no longer its own.
  std::list<Crew> crews_;
  std::list<Helper> helpers_;
  std::vector<Helper*> idle_;
  std::vector<Team*> shrunken_;  // Within `divide`.
  size_t most_helpers_ = SIZE_MAX;
  Clock::time_point pinned_from_;
};

// Never destroyed, so that a process exits without waiting for any thread.
std::atomic<ThreadPool*> shared_pool;
// A child has none of the parent's threads, and their locks may be held.
[[maybe_unused]] const int kForkHandler = ::pthread_atfork(nullptr, nullptr, [] { shared_pool = nullptr; });

ThreadPool& the_pool() {
  ThreadPool* pool = shared_pool;
  if (pool != nullptr) return *pool;
  auto made = std::make_unique<ThreadPool>();
  return shared_pool.compare_exchange_strong(pool, made.get()) ? *made.release() : *pool;
}

aprh_team* lease_team(uint32_t thread_count) {
  if (is_in_a_team) return nullptr;
  try {
    ThreadPool::Crew& crew = the_pool().lease(std::max(thread_count, 1U));
    is_in_a_team = true;
    return sdk::wrap<aprh_team>(&crew);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void run_on_team(aprh_team* team, const aprh_loop* loop) {
  sdk::unwrap<ThreadPool::Crew>(team).team.run(*loop, [] { the_pool().divide_if_due(); });
}

void release_team(aprh_team* team) {
  the_pool().release(sdk::unwrap<ThreadPool::Crew>(team));
  is_in_a_team = false;
}

void place_for_team(uint32_t thread_count, const aprh_placement* placement) {
  try {
    const TeamLayout& layout = the_pool().layout(std::max(thread_count, 1U));
    for (const TeamLayout::Pages& pages : layout.place(*placement, ::getpagesize()))
      Machine::get().place(pages.memory, pages.nodes);
  } catch (const std::bad_alloc&) {
    return;  // It is only a hint.
  }
}

constexpr aprh_threads_api kThreadsApi = {
    sizeof(aprh_threads_api), 0, lease_team, run_on_team, release_team, default_thread_count, place_for_team};

}  // namespace

uint32_t default_thread_count() {
  try {
    const size_t core_count = useful_cores(Machine::get().cores(), allowed_processors()).size();
    const size_t most = sdk::available_processors();
    return core_count != 0 ? std::min(core_count, most) : most;
  } catch (const std::bad_alloc&) {
    return 1;
  }
}

const aprh_threads_api& thread_pool() { return kThreadsApi; }

}  // namespace aprhost::core
