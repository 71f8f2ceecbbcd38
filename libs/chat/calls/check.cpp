#include "libs/chat/calls/check.hpp"

#include <map>

#include "aprhost/sdk/error.hpp"
#include "libs/grammar/validator.hpp"

namespace aprhost::chat {
namespace {

struct ReplyCheck {
  std::optional<std::string> find_fault(const Reply& reply) const {
    if (reply.calls.empty()) {
      if (needs_call) return "it has no call";
      std::string fault = content ? content->fault(reply.content) : "";
      return fault.empty() ? std::nullopt : std::optional(std::move(fault));
    }
    if (reply.calls.size() > 1 && !allows_several) return "it has more than one call";
    for (const ToolCall& call : reply.calls) {
      const auto found = arguments.find(call.name);
      const std::string fault = found == arguments.end() ? "" : found->second.fault(call.arguments);
      if (!fault.empty()) return sdk::concat("in the arguments of '", call.name, "', ", fault);
    }
    return std::nullopt;
  }

  bool needs_call;
  bool allows_several;
  std::optional<grammar::Validator> content;
  std::map<std::string, grammar::Validator> arguments;
};

}  // namespace

FaultFinder fault_finder(std::span<const Function> functions, const ReplyRules& rules) {
  const auto check =
      std::make_shared<ReplyCheck>(ReplyCheck{rules.forces_call(), rules.allows_several_calls()});
  if (rules.schema != nullptr)
    check->content = sdk::with_subject(rules.schema_name, [&] { return grammar::Validator(*rules.schema); });
  for (const Function& function : functions) {
    if (!function.is_strict) continue;
    sdk::with_subject(function.subject(),
                      [&] { check->arguments.emplace(function.name, *function.parameters); });
  }
  if (!check->content && check->arguments.empty() && (check->allows_several || functions.empty()))
    return nullptr;
  return [check](const Reply& reply) { return check->find_fault(reply); };
}

}  // namespace aprhost::chat
