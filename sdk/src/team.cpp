#include "aprhost/sdk/team.hpp"

#include <algorithm>
#include <atomic>

namespace aprhost::sdk {
namespace {

std::atomic<const aprh_threads_api*> host_pool;

}  // namespace

void set_thread_pool(const aprh_threads_api* pool) { host_pool = pool; }

const aprh_threads_api* thread_pool() { return host_pool; }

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
