#include "libs/engine/scheduling/fair_queue.hpp"

#include <iterator>

namespace aprhost::engine {

void FairQueue::add(Job& job) {
  const Share newcomer{.turn = ++turn_count_};
  Client& client = clients_.try_emplace(job.request.client, Client{newcomer}).first->second;
  job.client = &client;
  job.group = &client.groups.try_emplace(job.request.group, Group{newcomer}).first->second;
  leave_lines(job);
  enqueue(job);
  join_lines(job);
}

void FairQueue::start(Job& job) {
  leave_lines(job);
  dequeue(job);
  set_running(job, true, ++turn_count_);
  join_lines(job);
}

void FairQueue::suspend(Job& job, bool keeps_turn) {
  leave_lines(job);
  set_running(job, false, keeps_turn ? 0 : ++turn_count_);
  enqueue(job);
  join_lines(job);
}

void FairQueue::remove(Job& job) {
  leave_lines(job);
  if (job.is_running) {
    set_running(job, false, ++turn_count_);
  } else {
    dequeue(job);
  }
  join_lines(job);
  if (job.group->running_count != 0 || !static_cast<Group*>(job.group)->waiting.empty()) return;
  std::map<uint64_t, Group>& groups = static_cast<Client*>(job.client)->groups;
  groups.erase(job.request.group);
  if (groups.empty()) clients_.erase(job.request.client);
}

Job* FairQueue::second() const {
  if (clients_line_.empty()) return nullptr;
  const auto after_front = [](const auto& line) {
    return line.size() < 2 ? nullptr : std::next(line.begin())->second;
  };
  Job* own = after_front(static_cast<const Client*>(first()->client)->line);
  Job* other = after_front(clients_line_);
  return other == nullptr || (own != nullptr && rank(*own) < rank(*other)) ? own : other;
}

Job* FairQueue::shortest_follower() const {
  for (const auto& entry : by_length_) {
    if (entry.second != first()) return entry.second;
  }
  return nullptr;
}

void FairQueue::leave_lines(const Job& job) {
  if (const Job* head = first_of(*job.client)) clients_line_.erase(rank(*head));
  if (const Job* head = front(static_cast<Group*>(job.group)->waiting)) {
    static_cast<Client*>(job.client)->line.erase(group_rank(*head));
    by_length_.erase({head->waiting_length, head->id});
  }
}

void FairQueue::join_lines(const Job& job) {
  if (Job* head = front(static_cast<Group*>(job.group)->waiting)) {
    static_cast<Client*>(job.client)->line.emplace(group_rank(*head), head);
    by_length_.emplace(std::pair(head->waiting_length, head->id), head);
  }
  if (Job* head = first_of(*job.client)) clients_line_.emplace(rank(*head), head);
}

void FairQueue::enqueue(Job& job) {
  job.waiting_length = job.sequence.tokens.size();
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
