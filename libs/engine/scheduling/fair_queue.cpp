#include "libs/engine/scheduling/fair_queue.hpp"

#include <algorithm>
#include <tuple>

namespace aprhost::engine {

void FairQueue::add(Job& job) {
  const Share newcomer{.turn = ++turn_count_};
  Client& client = clients_.try_emplace(job.request.client, Client{newcomer}).first->second;
  job.client = &client;
  job.group = &client.groups.try_emplace(job.request.group, Group{newcomer}).first->second;
  enqueue(job);
}

void FairQueue::start(Job& job) {
  dequeue(job);
  set_running(job, true, ++turn_count_);
}

void FairQueue::suspend(Job& job, bool keeps_turn) {
  set_running(job, false, keeps_turn ? 0 : ++turn_count_);
  enqueue(job);
}

void FairQueue::remove(Job& job) {
  if (job.is_running) {
    set_running(job, false, ++turn_count_);
  } else {
    dequeue(job);
  }
  if (job.group->running_count != 0 || !static_cast<Group*>(job.group)->waiting.empty()) return;
  std::map<uint64_t, Group>& groups = static_cast<Client*>(job.client)->groups;
  groups.erase(job.request.group);
  if (groups.empty()) clients_.erase(job.request.client);
}

std::vector<Job*> FairQueue::heads() const {
  std::vector<Job*> heads;
  for (const auto& client : clients_) {
    for (const auto& group : client.second.groups) {
      if (!group.second.waiting.empty()) heads.push_back(group.second.waiting.begin()->second);
    }
  }
  std::ranges::sort(heads, {}, [](const Job* job) {
    return std::tuple(job->client->running_count, job->client->turn, job->group->running_count,
                      job->group->turn, job->id);
  });
  return heads;
}

void FairQueue::enqueue(Job& job) {
  static_cast<Group*>(job.group)->waiting.emplace(job.id, &job);
  ++waiting_count_;
}

void FairQueue::dequeue(Job& job) {
  static_cast<Group*>(job.group)->waiting.erase(job.id);
  --waiting_count_;
}

void FairQueue::set_running(Job& job, bool is_running, uint64_t turn) {
  job.is_running = is_running;
  for (Share* share : {job.client, job.group}) {
    share->running_count = is_running ? share->running_count + 1 : share->running_count - 1;
    share->turn = turn;
  }
}

}  // namespace aprhost::engine
