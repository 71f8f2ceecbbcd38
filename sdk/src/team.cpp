#include "aprhost/sdk/team.hpp"

#include <algorithm>
#include <atomic>

#include "aprhost/sdk/threads.hpp"

namespace aprhost::sdk {
namespace {

std::atomic<const aprh_threads_api*> host_pool;

// Null if the host's table ends before this function.
template <class Function>
Function pool_function(Function aprh_threads_api::*function) {
  const aprh_threads_api* pool = host_pool;
  if (pool == nullptr) return nullptr;
  const auto offset = reinterpret_cast<uintptr_t>(&(pool->*function)) - reinterpret_cast<uintptr_t>(pool);
  return offset < pool->struct_size ? pool->*function : nullptr;
}

}  // namespace

void set_thread_pool(const aprh_threads_api* pool) { host_pool = pool; }

const aprh_threads_api* thread_pool() { return host_pool; }

unsigned available_threads() {
  const auto ask = pool_function(&aprh_threads_api::default_thread_count);
  return ask != nullptr ? ask() : available_processors();
}

void place_memory(unsigned thread_count, const aprh_placement& placement) {
  if (const auto place = pool_function(&aprh_threads_api::place)) place(thread_count, &placement);
}

void run_alone(const aprh_loop& loop) {
  for (uint64_t begin = 0; begin < loop.count; begin += loop.most)
    loop.body(loop.context, begin, std::min<uint64_t>(begin + loop.most, loop.count), 0);
}

Team::Team(unsigned thread_count)
    : pool_(thread_pool()), team_(pool_ != nullptr ? pool_->lease(thread_count) : nullptr) {}

Team::~Team() {
  if (team_ != nullptr) pool_->release(team_);
}

}  // namespace aprhost::sdk
