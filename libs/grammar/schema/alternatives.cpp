#include "libs/grammar/schema/alternatives.hpp"

#include <algorithm>
#include <deque>

#include "aprhost/sdk/json.hpp"

namespace aprhost::grammar {
namespace {

// Of conjunctions that are looked into while deciding about another.
constexpr size_t kMaxProofDepth = 24;
// Excluding makes new conjunctions, in a recursive schema without end, so it stops early.
constexpr uint64_t kMaxStepsBeforeExclusion = Effort::kMaxSteps / 3;

}  // namespace

// Splits a case by one clause after another, breadth first. Its allowance grows with the part of the schema
// that it has seen. A clause that it cannot afford is dropped, and so left to the check of the reply.
class Alternatives::Splitter {
 public:
  Splitter(Alternatives& owner, bool is_thorough)
      : owner_(owner), effort_(owner.effort_), is_thorough_(is_thorough), start_(own_steps()) {}

  Shapes split(Case first) {
    enqueue(std::move(first));
    while (!choosing_.empty() || !excluding_.empty()) {
      std::deque<Case>& queue = choosing_.empty() ? excluding_ : choosing_;
      Case next = std::move(queue.front());
      queue.pop_front();
      const Clause clause = next.clauses.extract(next.clauses.begin()).value();
      decide(std::move(next), clause);
    }
    return std::move(finished_);
  }

  bool has_left_out() const { return has_left_out_; }

 private:
  // Without the work on other conjunctions, which is kept.
  uint64_t own_steps() const { return effort_.spent() - owner_.finished_steps_; }
  bool can_afford(uint64_t steps) const { return own_steps() - start_ + steps <= allowed_steps_; }

  void enqueue(Case next) {
    if (next.clauses.empty()) return finished_.push_back(std::move(next.shape));
    (next.clauses.begin()->kind < Clause::kRivals ? choosing_ : excluding_).push_back(std::move(next));
  }

  void decide(Case one, const Clause& clause) {
    effort_.spend(8);
    if (clause.kind < Clause::kRivals) return branch(std::move(one), clause, choices(one.shape, clause));
    if (!can_afford(0) || effort_.spent() > kMaxStepsBeforeExclusion) {
      std::erase_if(one.clauses, [](const Clause& other) { return other.kind >= Clause::kRivals; });
    } else if (clause.kind == Clause::kRivals) {
      for (const uint32_t rival : owner_.rivals(one.shape, clause)) one.clauses.insert({Clause::kNot, rival});
    } else if (one.shape.values) {
      std::erase_if(*one.shape.values, [&](const sdk::Json* value) {
        return !owner_.admits(Conjunction{clause.subschema | kNegated}, *value);
      });
      if (one.shape.values->empty()) return;
    } else if (!owner_.avoids(one.shape, clause.subschema)) {
      return branch(std::move(one), clause, owner_.violations(one.shape, clause.subschema));
    }
    enqueue(std::move(one));
  }

  std::vector<Option> choices(const Shape& shape, const Clause& clause) {
    const Schema::Subschema& own = owner_.schema_[clause.subschema];
    std::vector<Option> options;
    if (clause.kind == Clause::kAnyOf) {
      for (const uint32_t number : own.any_of) options.push_back({.parts = {number}});
    } else if (clause.kind == Clause::kOneOf) {
      for (uint32_t i = 0; i < own.one_of.size(); ++i) {
        options.push_back({.parts = {own.one_of[i]}, .clause = Clause{Clause::kRivals, clause.subschema, i}});
      }
    } else if (clause.kind == Clause::kCondition && own.condition) {
      options = {{.parts = own.condition->then}, {.parts = own.condition->otherwise}};
      options[0].parts.push_back(own.condition->test);
      options[1].parts.push_back(own.condition->test | kNegated);
    } else {
      const auto& [name, number] = own.dependent_schemas[clause.index];
      options = {{}, {{.types = kObject, .required = {name}}, {number}}};
      options[0].shape.add_property(name, {Schema::kNothing}, effort_);
      options[1].is_last_resort = !shape.is_open() && !shape.properties.contains(name);
    }
    effort_.spend(32 * options.size());
    return options;
  }

  void branch(Case&& one, const Clause& clause, std::vector<Option> options) {
    if (clause.kind != Clause::kNot && seen_.insert(clause).second) {
      allowed_steps_ += 6000 * options.size();
      allowed_cases_ += 2 * options.size();
    }
    std::erase_if(options, [&](const Option& option) { return (option.shape.types & one.shape.types) == 0; });
    const uint64_t weight = one.shape.weight() + 8 * one.clauses.size();
    if (!can_afford(weight * options.size())) return enqueue(std::move(one));

    const bool has_preferences = !is_thorough_ && (one.shape.is_typed || one.shape.implied != 0);
    const auto is_preferred = [&](const Option& option) {
      return !has_preferences ||
             (!option.is_last_resort && (option.shape.types & one.shape.written_types()) != 0);
    };
    std::stable_partition(options.begin(), options.end(), is_preferred);
    std::vector<Case> cases;
    for (const Option& option : options) {
      if (!is_preferred(option) && !cases.empty()) {
        has_left_out_ = true;
        break;
      }
      effort_.spend(weight);
      Case next = one;
      next.shape.narrow(option.shape, effort_);
      owner_.merge(next, option.parts);
      if (option.clause) next.clauses.insert(*option.clause);
      if (!owner_.is_impossible(next.shape, true)) cases.push_back(std::move(next));
    }
    const size_t case_count = choosing_.size() + excluding_.size() + finished_.size() + cases.size();
    if (cases.size() > 1 && case_count > allowed_cases_) return enqueue(std::move(one));
    for (Case& next : cases) enqueue(std::move(next));
  }

  Alternatives& owner_;
  Effort& effort_;
  const bool is_thorough_;  // It keeps the options of last resort beside better ones.
  const uint64_t start_;
  uint64_t allowed_steps_ = effort_.spare(1'500'000);
  size_t allowed_cases_ = 128;
  bool has_left_out_ = false;
  std::set<Clause> seen_;
  std::deque<Case> choosing_;
  std::deque<Case> excluding_;
  Shapes finished_;
};

const Alternatives::Shapes& Alternatives::of(const Conjunction& conjunction) {
  effort_.spend(4 + conjunction.size());
  if (const auto found = known_.find(conjunction); found != known_.end()) return found->second;
  if (begun_.size() == kMaxProofDepth || !begun_.insert(conjunction).second) return anything_;
  const uint64_t unfinished_steps = effort_.spent() - finished_steps_;
  Case first;
  merge(first, conjunction);
  Shapes shapes;
  if (is_impossible(first.shape, false)) {
    // It has none.
  } else if (first.clauses.empty()) {
    shapes.push_back(std::move(first.shape));
  } else {
    Splitter splitter(*this, false);
    shapes = splitter.split(first);
    if (shapes.empty() && splitter.has_left_out()) shapes = Splitter(*this, true).split(std::move(first));
    shapes.shrink_to_fit();
  }
  begun_.erase(conjunction);
  finished_steps_ = effort_.spent() - unfinished_steps;
  return known_[conjunction] = std::move(shapes);
}

void Alternatives::merge(Case& target, const Conjunction& conjunction) {
  std::set<uint32_t> seen;
  for (std::vector<uint32_t> work(conjunction.rbegin(), conjunction.rend()); !work.empty();) {
    const uint32_t number = work.back();
    work.pop_back();
    effort_.spend(8);
    if (!seen.insert(number).second) continue;
    if ((number & kNegated) != 0) {
      target.clauses.insert({Clause::kNot, number & ~kNegated});
      continue;
    }
    const Schema::Subschema& own = schema_[number];
    target.shape.narrow(own.shape, effort_);
    work.insert(work.end(), own.all_of.rbegin(), own.all_of.rend());
    if (!own.any_of.empty()) target.clauses.insert({Clause::kAnyOf, number});
    if (!own.one_of.empty()) target.clauses.insert({Clause::kOneOf, number});
    if (own.condition) target.clauses.insert({Clause::kCondition, number});
    effort_.spend(8 * own.dependent_schemas.size());
    for (uint32_t i = 0; i < own.dependent_schemas.size(); ++i) {
      target.clauses.insert({Clause::kDependency, number, i});
    }
  }
}

}  // namespace aprhost::grammar
