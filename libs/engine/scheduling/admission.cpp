#include "libs/engine/scheduling/admission.hpp"

#include <algorithm>
#include <tuple>

namespace aprhost::engine {
namespace {

// A job starts only if all can then grow by this much, or it would soon be preempted.
constexpr size_t kHeadroomTokens = 64;
// One that has lost its cache waits for more: a token for every few that it has to compute again.
constexpr size_t kLostTokensPerHeadroomToken = 4;
// For each slot, this many smaller jobs may pass one that waits for room. Then all wait, so it cannot starve.
constexpr size_t kOvertakersPerSlot = 2;

bool have_room(std::span<Job* const> jobs, size_t headroom, const Cache& cache, const aprh_limits& limits) {
  if (jobs.size() <= 1) return true;  // The context is never longer than the cache holds.
  std::vector<Claim> claims;
  for (const Job* job : jobs) {
    const size_t length = job->sequence.tokens.size();
    // A reply's last token is never cached.
    claims.push_back(
        {&job->sequence, std::max(length, std::min(length + headroom, job->end_length(limits) - 1))});
  }
  return cache.has_room(claims);
}

// The job with the highest gives way first: the youngest of the largest share. So the oldest job never has to
// give way to a growing one, and each is the oldest in the end.
auto surplus(const Job* job) {
  return std::tuple(job->client->running_count, job->group->running_count, job->id);
}

// Only if that makes the shares more equal, so two never take a slot from each other by turns. One that is
// computing lost tokens again is left alone, or it might never get further.
bool may_displace(const Job& newcomer, const Job& job) {
  const auto share = job.client == newcomer.client ? &Job::group : &Job::client;
  return (job.*share)->running_count >= (newcomer.*share)->running_count + 2 && !job.is_recomputing();
}

Job* find_displaceable(const Job& newcomer, std::span<Job* const> jobs) {
  Job* found = nullptr;
  for (Job* job : jobs) {
    if (may_displace(newcomer, *job) && (found == nullptr || surplus(job) > surplus(found))) found = job;
  }
  return found;
}

}  // namespace

void Admission::remove(Job& job) {
  std::erase(running_, &job);
  queue_.remove(job);
}

void Admission::update(Cache& cache, const aprh_limits& limits) {
  for (Job* job : running_) catch_up(*job, cache);
  while (!have_room(running_, 0, cache, limits))
    preempt(**std::ranges::max_element(running_, {}, surplus), cache, true);
  for (size_t count = 0; count < limits.max_sequences && start_one(cache, limits); ++count) {
  }
}

std::vector<Sequence*> Admission::running_sequences() const {
  std::vector<Sequence*> sequences;
  for (Job* job : running_) sequences.push_back(&job->sequence);
  return sequences;
}

void Admission::catch_up(Job& job, Cache& cache) const {
  cache.grow_to(job.sequence, job.sequence.tokens.size());
  if (!job.is_replying() && !job.is_scoring())
    job.common_count = cache.reuse(job.sequence, running_sequences());
}

bool Admission::start_one(Cache& cache, const aprh_limits& limits) {
  if (queue_.waiting_count() == 0) return false;
  Job& first = *queue_.first();
  if (try_to_start(first, cache, limits)) return true;

  if (running_.size() == limits.max_sequences) {
    // A slot that one group takes from another is none that the first could have had.
    Job* needy = find_needy_follower();
    return needy != nullptr && try_to_start(*needy, cache, limits);
  }
  if (first.overtaken_count >= kOvertakersPerSlot * limits.max_sequences) return false;
  Job* shortest = queue_.shortest_follower();
  if (shortest == nullptr || shortest->reached_count != 0 || !try_to_start(*shortest, cache, limits))
    return false;
  ++first.overtaken_count;
  return true;
}

// A waiting job but the first that may take a slot. If the second in line cannot take one from another
// client, no later one can, so what remains is the first of a client that has slots.
Job* Admission::find_needy_follower() const {
  Job* second = queue_.second();
  if (second == nullptr || find_displaceable(*second, running_) != nullptr) return second;
  for (const Job* job : running_) {
    Job* own = queue_.first_of(*job->client);
    if (own != nullptr && own != queue_.first() && may_displace(*own, *job)) return own;
  }
  return nullptr;
}

// Preempts others only if the job can then start.
bool Admission::try_to_start(Job& job, Cache& cache, const aprh_limits& limits) {
  if (running_.size() == limits.max_sequences && find_displaceable(job, running_) == nullptr) return false;
  cache.unpark(job.sequence);
  catch_up(job, cache);
  const size_t lost = job.is_recomputing() ? job.reached_count - job.sequence.cached_count : 0;
  const size_t headroom = std::max(kHeadroomTokens, lost / kLostTokensPerHeadroomToken);

  std::vector<Job*> next = running_;
  next.push_back(&job);
  const auto fits = [&] {
    return next.size() <= limits.max_sequences && have_room(next, headroom, cache, limits);
  };
  std::vector<Job*> displaced;
  bool starts = fits();
  for (; !starts; starts = fits()) {
    Job* other = find_displaceable(job, next);
    if (other == nullptr) break;
    std::erase(next, other);
    displaced.push_back(other);
    for (Share* share : {other->client, other->group}) --share->running_count;
  }
  for (Job* other : displaced) {
    for (Share* share : {other->client, other->group}) ++share->running_count;
  }
  if (starts) {
    for (Job* other : displaced) preempt(*other, cache, false);
    queue_.start(job);
    running_.push_back(&job);
  } else {
    cache.park(job.sequence);
  }
  return starts;
}

void Admission::preempt(Job& job, Cache& cache, bool keeps_turn) {
  std::erase(running_, &job);
  queue_.suspend(job, keeps_turn);
  cache.park(job.sequence);
  ++preemption_count_;
}

}  // namespace aprhost::engine
