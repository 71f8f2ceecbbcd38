#include "core/team.hpp"

#include <utility>

#include "aprhost/sdk/team.hpp"

namespace aprhost::core {

void Team::Notice::write(const Job& job) {
  number.store(job.number - 1, std::memory_order_relaxed);
  width.store(job.width, std::memory_order_release);
  count.store(job.loop.count, std::memory_order_release);
  least.store(job.loop.least, std::memory_order_release);
  most.store(job.loop.most, std::memory_order_release);
  period.store(job.loop.period, std::memory_order_release);
  context.store(job.loop.context, std::memory_order_release);
  body.store(job.loop.body, std::memory_order_release);
  number = job.number;
}

bool Team::Notice::read(Job& job) const {
  job.width = width;
  job.loop = {count, least, most, period, context, body, nullptr};
  return number == job.number;
}

Team::Team(Seating seating)
    : seating_(std::move(seating)), seats_(seating_.size()), counters_(seating_.counter_count()) {
  for (Seat& seat : seats_) seat.team = this;
}

// If the loop ends after the check of its number, all of the share has been taken, so the exchange fails.
IndexRange Team::take(const Job& job, const Cut& cut, uint32_t thread, uint32_t seat, IndexRange share) {
  std::atomic<Rest>& rest = seats_[seat].rest;
  for (Rest seen = rest;;) {
    IndexRange left = {seen.begin, seen.end};
    if (seen.loop != job.number) {
      if (notice_.number != job.number) return {};
      left = {0, share.size()};
    }
    const IndexRange piece = cut.take(thread, seat, share.size(), left);
    const Rest next = {job.number, static_cast<uint16_t>(left.begin), static_cast<uint16_t>(left.end)};
    if (piece.size() == 0 || rest.compare_exchange_weak(seen, next))
      return {share.begin + piece.begin, share.begin + piece.end};
  }
}

void Team::report(const Cut& cut, uint32_t seat, uint32_t done) {
  for (uint32_t index = seating_.seats[seat].counter; index != counters_.size() - 1;) {
    const Seating::Counter& counter = seating_.counters[index];
    const uint32_t total = cut.share(counter.seats).size();
    // Work that fills a counter by itself need not touch it.
    if (done != total) {
      if (counters_[index].done.fetch_add(done) + done != total) return;
      counters_[index].done.store(0, std::memory_order_relaxed);
    }
    done = total;
    index = counter.parent;
  }
  counters_.back().done += done;
  caller_.wake_all();
}

// Until no work is left for this thread, the loop is over, or `goes_on` says no.
template <class IsOver, class GoesOn>
void Team::work(const Job& job, const Cut& cut, uint32_t thread, IsOver is_over, GoesOn goes_on) {
  const auto call = [&](uint32_t begin, uint32_t end) {
    job.loop.body(job.loop.context, begin, end, thread);
  };
  for (const uint32_t seat : cut.round_of(thread)) {
    const IndexRange share = cut.share(seat);
    if (share.size() == 0) continue;
    uint32_t done = 0;
    bool stays = true;
    while (stays && done != share.size()) {
      const IndexRange piece = take(job, cut, thread, seat, share);
      if (piece.size() == 0) break;
      cut.for_each_call(piece, call);
      done += piece.size();
      stays = goes_on();
    }
    if (done != 0) report(cut, seat, done);
    if (!stays || is_over()) return;
  }
}

void Team::run(const aprh_loop& loop, void (*after_piece)()) {
  if (!Cut::is_shared(loop, size())) return sdk::run_alone(loop);
  // Not a whole copy, because an earlier plugin's loop ends before the label.
  const Job job = {notice_.number.load(std::memory_order_relaxed) + 2,
                   width_.load(std::memory_order_relaxed),
                   {loop.count, loop.least, loop.most, loop.period, loop.context, loop.body, nullptr}};
  const Cut cut(seating_, job.width, job.loop);
  const std::atomic<uint32_t>& done = counters_.back().done;
  const uint32_t goal = done.load(std::memory_order_relaxed) + cut.share({0, size()}).size();
  const auto is_over = [&] { return done == goal; };
  notice_.write(job);
  helpers_.wake_in_turn();
  work(job, cut, 0, is_over, [after_piece] {
    after_piece();
    return true;
  });
  caller_.wait_until(is_over);
}

void Team::serve(Seat& seat, const std::atomic<Seat*>& post, const std::function<void()>& before_loop) {
  const auto is_wanted = [&] { return post == &seat; };
  bool is_seated = false;
  helpers_.wait_until([&] {
    is_seated = !seat.is_taken && !seat.is_taken.exchange(true);
    return is_seated || !is_wanted();
  });
  if (!is_seated) return;
  while (is_wanted()) {
    before_loop();
    Job job = {notice_.number, 0, {}};
    const auto is_over = [&] { return notice_.number != job.number; };
    if (job.number % 2 == 0 && notice_.read(job) && Cut::is_shared(job.loop, size())) {
      const Cut cut(seating_, job.width, job.loop);
      const uint32_t thread = &seat - seats_.data();
      if (!cut.stands_by(thread) || !Sleepers::spin_until(is_over))
        work(job, cut, thread, is_over, is_wanted);
    }
    helpers_.wait_until([&] { return (notice_.number & ~1U) != (job.number & ~1U) || !is_wanted(); });
  }
  seat.is_taken = false;
  helpers_.wake_all();
}

}  // namespace aprhost::core
