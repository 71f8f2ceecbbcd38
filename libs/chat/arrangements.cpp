#include "libs/chat/arrangements.hpp"

#include <algorithm>
#include <set>
#include <span>

#include "libs/chat/messages.hpp"

namespace aprhost::chat {
namespace {

using jinja::Text;
using jinja::Value;
using jinja::Values;
using Run = std::span<const Value>;

// The messages from `first` on for which `belongs` holds.
template <class Belongs>
Run run_from(const Values& all, size_t first, const Belongs& belongs) {
  const Run rest = Run(all).subspan(first);
  return {rest.begin(), std::ranges::find_if_not(rest, belongs)};
}

Value with_role(const Value& message, std::string_view role) {
  return has_role(message, role) ? message : with_member(message, "role", Value::of_text(role));
}

// One message with all their texts and calls, and the last one's other members.
Value joined(Run run) {
  if (run.size() == 1) return run[0];
  Text text;
  Values calls;
  for (const Value& message : run) {
    append_paragraph(text, member(has_speaker(message) ? with_speaker_in_text(message) : message, "content"));
    std::ranges::move(calls_of(message), std::back_inserter(calls));
  }
  const Value out =
      with_member(without_member(run.back(), "name"), "content", Value::of_text(std::move(text)));
  return calls.empty() ? out : with_member(out, "tool_calls", Value::of_items(std::move(calls)));
}

bool makes_calls(const Value& message) {
  return has_role(message, "assistant") && !calls_of(message).empty();
}

// Empty unless it is a string.
std::string id_in(const Value& object, std::string_view name) {
  const Value id = member(object, name);
  return std::string(id.is(jinja::Kind::kString) ? id.bytes() : "");
}

bool could_all_answer(Run results, const Value& message) {
  const Values calls = calls_of(message);
  std::set<std::string> ids = {""};
  for (const Value& call : calls) ids.insert(id_in(call, "id"));
  return results.size() <= calls.size() && std::ranges::all_of(results, [&](const Value& result) {
           return ids.contains(id_in(result, "tool_call_id"));
         });
}

Value with_answered_calls_first(const Value& message, Run results) {
  std::set<std::string> answered;
  for (const Value& result : results) answered.insert(id_in(result, "tool_call_id"));
  const auto is_answered = [&](const Value& call) { return answered.contains(id_in(call, "id")); };
  Values calls = calls_of(message);
  // A result without an id answers the first call that is left.
  if (answered.contains("") || std::ranges::is_partitioned(calls, is_answered)) return message;
  std::stable_partition(calls.begin(), calls.end(), is_answered);
  return with_member(message, "tool_calls", Value::of_items(std::move(calls)));
}

Value in_usual_form(Value call, size_t number) {
  if (!member(call, "function").truthy()) {
    const Value function = without_member(without_member(call, "id"), "type");
    call = with_member(with_member(Value::of_dict({}), "id", member(call, "id")), "function", function);
  }
  if (!member(call, "type").truthy()) call = with_member(call, "type", Value::of_text("function"));
  if (id_in(call, "id").empty())
    call = with_member(call, "id", Value::of_text(sdk::concat('n', 10'000'000 + number)));
  return call;
}

bool has_text_and_calls(const Value& message) {
  return member(message, "content").truthy() && makes_calls(message);
}

Value without_text(const Value& message) { return with_member(message, "content", Value::of_text("")); }

}  // namespace

bool has_speaker(const Value& message) {
  const Value name = member(message, "name");
  return name.is(jinja::Kind::kString) && name.truthy() && member(message, "content").truthy() &&
         !is_result(message);
}

Value with_speaker_in_text(const Value& message) {
  Text text(member(message, "name").text());
  text.append(": ");
  text.append(member(message, "content").text());
  return with_member(without_member(message, "name"), "content", Value::of_text(std::move(text)));
}

Values with_calls_before_their_results(const Values& all) {
  Values out;
  for (size_t i = 0; i < all.size();) {
    const Run callers = run_from(all, i, makes_calls);
    if (callers.empty()) {
      out.push_back(all[i++]);
      continue;
    }
    i += callers.size();
    const Run results = run_from(all, i, is_result);
    const size_t apart = could_all_answer(results, callers.back()) ? callers.size() - 1 : 0;
    std::ranges::copy(callers.first(apart), std::back_inserter(out));
    out.push_back(with_answered_calls_first(joined(callers.subspan(apart)), results));
  }
  return out;
}

Values with_usual_calls(const Values& all) {
  Values out = all;
  size_t call_count = 0;
  Values open;  // The ids that a result without one may take, last first.
  for (size_t i = 0; i < out.size(); ++i) {
    Value& message = out[i];
    if (is_result(message)) {
      message = with_role(message, "tool");
      if (!id_in(message, "tool_call_id").empty() || open.empty()) continue;
      message = with_member(message, "tool_call_id", open.back());
      open.pop_back();
      continue;
    }
    open.clear();
    if (!makes_calls(message)) continue;
    std::set<std::string> named;
    for (const Value& result : run_from(all, i + 1, is_result)) named.insert(id_in(result, "tool_call_id"));
    Values calls = calls_of(message);
    bool changed = false;
    for (Value& call : calls) {
      const Value usual = in_usual_form(call, call_count++);
      changed |= !usual.is_same(call);
      call = usual;
      if (!named.contains(id_in(call, "id"))) open.push_back(member(call, "id"));
    }
    std::ranges::reverse(open);
    if (changed) message = with_member(message, "tool_calls", Value::of_items(std::move(calls)));
  }
  return out;
}

Values with_one_system_message(const Values& all) {
  const Run opening = run_from(all, 0, is_instruction);
  if (opening.empty()) return all;
  Values out = {with_role(joined(opening), "system")};
  out.insert(out.end(), all.begin() + std::ssize(opening), all.end());
  return out;
}

Values with_later_system_as_user(const Values& all) {
  Values out = all;
  for (size_t i = run_from(all, 0, is_instruction).size(); i < out.size(); ++i) {
    if (is_instruction(out[i])) out[i] = with_role(out[i], "user");
  }
  return out;
}

Values with_alternating_turns(const Values& all, bool continues) {
  const Run opening = run_from(all, 0, is_instruction);
  Values out(opening.begin(), opening.end());
  if (out.size() == all.size() || has_role(all[out.size()], "assistant"))
    out.push_back(message_of("user", Text()));
  for (size_t i = opening.size(); i < all.size();) {
    const Value role = member(all[i], "role");
    if (role.bytes() != "user" && role.bytes() != "assistant") {
      out.push_back(all[i++]);
      continue;
    }
    const Run run = run_from(all, i, [&](const Value& message) { return has_role(message, role.bytes()); });
    i += run.size();
    if (continues && i == all.size() && run.size() > 1 && role.bytes() == "assistant") {
      out.insert(out.end(), {joined(run.first(run.size() - 1)), message_of("user", Text()), run.back()});
    } else {
      out.push_back(joined(run));
    }
  }
  return with_calls_before_their_results(out);
}

Values with_system_in_first_turn(const Values& all) {
  if (all.size() < 2 || !is_instruction(all[0]) || !has_role(all[1], "user")) return all;
  Values out(all.begin() + 1, all.end());
  out[0] = joined(Run(all).first(2));
  return out;
}

Values with_text_before_calls(const Values& all) {
  Values out;
  for (const Value& message : all) {
    if (has_text_and_calls(message)) {
      out.push_back(message_of("assistant", Text(member(message, "content").text())));
      out.push_back(without_text(message));
    } else {
      out.push_back(message);
    }
  }
  return out;
}

Values with_one_text_a_turn(const Values& all) {
  Values out;
  Text carried;
  ptrdiff_t last_call = 0;
  for (const Value& message : all) {
    if (has_text_and_calls(message)) {
      append_paragraph(carried, member(message, "content"));
      last_call = std::ssize(out);
      out.push_back(without_text(message));
    } else if (has_role(message, "assistant") && !makes_calls(message) && carried.size() != 0) {
      append_paragraph(carried, member(message, "content"));
      out.push_back(with_member(message, "content", Value::of_text(std::exchange(carried, {}))));
    } else {
      if (has_role(message, "user") && (carried.size() != 0 || (!out.empty() && makes_calls(out.back()))))
        out.push_back(message_of("assistant", std::exchange(carried, {})));
      out.push_back(message);
    }
  }
  if (carried.size() != 0) out.insert(out.begin() + last_call, message_of("assistant", std::move(carried)));
  return out;
}

}  // namespace aprhost::chat
