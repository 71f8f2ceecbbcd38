#include "apps/server/http/work_queue.hpp"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace aprhost::server {

WorkQueue::WorkQueue(unsigned thread_count)
    : pool_(std::make_unique<boost::asio::thread_pool>(thread_count)) {}

WorkQueue::~WorkQueue() = default;

void WorkQueue::post(std::function<void()> work) { boost::asio::post(*pool_, std::move(work)); }

}  // namespace aprhost::server
