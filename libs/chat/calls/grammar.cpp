#include "libs/chat/calls/grammar.hpp"

#include <algorithm>
#include <map>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/json.hpp"
#include "libs/chat/reply_syntax.hpp"
#include "libs/grammar/json_rules.hpp"
#include "libs/grammar/token_index.hpp"

namespace aprhost::chat {
namespace {

struct NamedRule {
  std::string_view name;
  CallGrammar::Id rest;
};

// As a trie, so that the matcher follows a few rules however many names there are. They are sorted, and have
// their first `done` bytes in common.
CallGrammar::Id choice_by_name(grammar::Grammar& rules, std::span<const NamedRule> named, size_t done) {
  std::vector<CallGrammar::Id> options;
  for (auto first = named.begin(), end = first; first != named.end(); first = end) {
    if (first->name.size() == done) {
      options.push_back(end++->rest);
      continue;
    }
    while (end != named.end() && end->name[done] == first->name[done]) ++end;
    const size_t common = std::ranges::mismatch(first->name, (end - 1)->name).in1 - first->name.begin();
    options.push_back(rules.sequence({rules.literal(std::string(first->name.substr(done, common - done))),
                                      choice_by_name(rules, {first, end}, common)}));
  }
  return rules.choice(std::move(options));
}

}  // namespace

CallGrammar::Id CallGrammar::marker(std::string_view text) {
  const size_t end = token_part(text).size();
  const std::optional<int32_t> token = index_.control_token(text.substr(0, end));
  if (!token) return literal(text);
  return end == text.size() ? rules_.token(*token)
                            : rules_.sequence({rules_.token(*token), literal(text.substr(end))});
}

CallGrammar::Id CallGrammar::several(Id item, std::string_view separator) {
  if (!allows_several_) return item;
  return rules_.sequence(
      {item, rules_.repeat(rules_.sequence({literal(separator), item}), 0, grammar::kUnbounded)});
}

CallGrammar::Id CallGrammar::name_and_arguments(Id between, const Compile& compile) {
  static const sdk::Json any = sdk::Json::object();
  std::map<std::string, Id> by_schema;
  std::vector<NamedRule> named;
  for (const Function& function : functions_) {
    const sdk::Json& schema = function.is_strict ? *function.parameters : any;
    const auto [entry, is_new] = by_schema.try_emplace(schema.dump());
    if (is_new) {
      const Id arguments = sdk::with_subject(function.subject(), [&] {
        return compile ? compile(schema) : grammar::json_object(rules_, schema);
      });
      entry->second = rules_.sequence({between, arguments});
    }
    named.push_back({function.name, entry->second});
  }
  std::ranges::sort(named, {}, &NamedRule::name);
  return choice_by_name(rules_, named, 0);
}

CallGrammar::Id CallGrammar::open_object(std::string_view key) {
  return rules_.sequence(
      {literal(R"({"name": ")"), name_and_arguments(literal(sdk::concat("\", \"", key, "\": ")))});
}

CallGrammar::Id CallGrammar::object_list(Id end) {
  return rules_.sequence(
      {rules_.pattern("^ ?\\[$"), several(rules_.sequence({open_object(), end}), ", "), literal("]")});
}

}  // namespace aprhost::chat
