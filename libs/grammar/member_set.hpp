// Members that may come in any order, each at most once: those of an object, or unique items of an enum.
// A context-free grammar would need a rule for each subset, so the matcher keeps the subset itself.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace aprhost::grammar {

class Grammar;

// Immutable. Its numbers of rules are those of one Grammar.
class MemberSet {
 public:
  // It is written as `before`, its key, and `after`.
  struct Member {
    uint32_t before;
    std::string key;
    uint32_t after;
    bool is_required = false;
    std::vector<uint32_t> needs;  // The members that must be there if it is.
  };
  struct Layout {
    uint32_t others;  // Members without a key, which may come any number of times.
    uint32_t separator;
    uint32_t close;
    uint32_t close_empty;
    uint32_t least = 0;
    uint32_t most = UINT32_MAX;  // Not enforced if any member has needs.
    // The required members come in their order, and before the others, among which a model that does not know
    // their keys would never find them.
    bool keeps_order = false;
  };
  // Gives the rule that writes a part of a key, which is whole characters.
  using Spell = std::function<uint32_t(std::string_view part)>;

  // The keys form a trie, in preorder, so that members which start alike are read as one.
  struct Node {
    uint32_t rule;
    uint32_t first;  // The members below it. A node without children has one, and its rule ends that.
    uint32_t last;
    uint32_t after;  // The first node that is not below it.
  };
  // A bit for each member that has been written. Empty at the start.
  using Written = std::string;

  // What may come next.
  class Progress {
   public:
    // Borrows all three. `room` is how much deeper values may nest.
    Progress(const Grammar& grammar, const MemberSet& set, const Written& written, uint32_t count,
             uint32_t room);

    bool may_close() const { return missing_count_ == 0 && count_ >= set_.layout_.least; }
    bool allows_other() const;
    bool allows_any(const Node& node) const;

   private:
    bool has_spare_place() const { return uint64_t{count_} + missing_count_ < set_.layout_.most; }

    const Grammar& grammar_;
    const MemberSet& set_;
    const Written& written_;
    uint32_t count_;
    uint32_t room_;
    uint32_t missing_count_ = 0;  // With needs, one may be counted twice.
    uint32_t next_required_ = UINT32_MAX;
  };

  MemberSet(Grammar& grammar, std::vector<Member> members, const Layout& layout, const Spell& spell);

  const Layout& layout() const { return layout_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  // A rule that is never read, and whose depth is that of the set.
  uint32_t witness() const { return witness_; }
  Written with(Written written, uint32_t member) const;
  // Counts only as far as the number matters.
  uint32_t one_more(uint32_t count) const;

 private:
  struct Slot {
    uint32_t witness;  // Whose depth is that of the member and all that it needs.
    bool is_required;
  };

  void add_children(const std::vector<Member>& sorted, uint32_t first, uint32_t last, size_t offset,
                    const Spell& spell);

  Layout layout_;
  std::vector<Slot> slots_;                           // By `before` and key.
  std::vector<uint32_t> required_;                    // In their given order.
  std::vector<std::pair<uint32_t, uint32_t>> needs_;  // A member, and one that it needs.
  std::vector<Node> nodes_;
  uint32_t witness_;
};

}  // namespace aprhost::grammar
