// Keeps speculation from slowing a reply down. It may spend the time that it has saved, and a small share of
// the time of plain steps on trying again. Timing only decides when to guess: the tokens are the same.
#pragma once

#include <algorithm>
#include <cstddef>

namespace aprhost::engine {

class DraftBudget {
 public:
  bool allows_a_draft() const { return plain_seconds_ > 0 && credit_seconds_ >= 0; }

  // A step that gave one token without guessing.
  void record_plain(double seconds) {
    // A step that was held up by another process must not make guessing look cheap.
    plain_seconds_ = plain_seconds_ == 0 ? seconds : std::min(seconds, plain_seconds_ * 1.02);
    earn(kTrialShare * plain_seconds_);
  }

  // A step that guessed, the drafter's time included.
  void record_draft(double seconds, size_t token_count) { earn(plain_seconds_ * token_count - seconds); }

 private:
  static constexpr double kTrialShare = 0.02;
  static constexpr double kMaxCreditSteps = 8;

  void earn(double seconds) {
    credit_seconds_ = std::min(credit_seconds_ + seconds, kMaxCreditSteps * plain_seconds_);
  }

  double plain_seconds_ = 0;
  double credit_seconds_ = 0;
};

}  // namespace aprhost::engine
