#include "libs/chat/calls/reader.hpp"

#include <random>

#include "aprhost/sdk/text.hpp"

namespace aprhost::chat {
namespace {

// Not from the request's seed: clients tell the calls of a whole conversation apart by it.
std::string new_call_id() {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  thread_local std::mt19937_64 random(uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string id = "call_";
  for (int i = 0; i < 24; ++i) id += kLetters[random() % kLetters.size()];
  return id;
}

}  // namespace

void DeltaSink::add(Delta::Kind kind, std::string_view text) {
  if (text.empty()) return;
  const bool is_arguments = kind == Delta::Kind::kArguments;
  (is_arguments ? reply_.calls.back().arguments
                : (kind == Delta::Kind::kContent ? reply_.content : reply_.reasoning)) += text;
  if (deltas_.empty() || deltas_.back().kind != kind) {
    deltas_.push_back({.kind = kind, .index = is_arguments ? reply_.calls.size() - 1 : 0});
  }
  deltas_.back().text += text;
}

void DeltaSink::begin_call(std::string_view name) {
  deltas_.push_back({Delta::Kind::kCall, std::string(name), reply_.calls.size(), new_call_id()});
  reply_.calls.push_back({.id = deltas_.back().id, .name = std::string(name)});
}

const CallContext::Function* CallContext::find_function(std::string_view written) const {
  for (std::string_view name = written;;) {
    if (const auto found = syntax.functions.find(name); found != syntax.functions.end()) return &*found;
    if (syntax.forbidden_functions.contains(name)) return nullptr;
    const size_t separator = name.find_first_of(".:/");
    if (separator == std::string_view::npos) break;
    name.remove_prefix(separator + 1);
  }
  const std::string lowered = sdk::lower_case(written);
  const Function* found = nullptr;
  for (const Function& function : syntax.functions) {
    if (function.first.size() != lowered.size() || sdk::lower_case(function.first) != lowered) continue;
    if (std::exchange(found, &function) != nullptr) return nullptr;
  }
  return found;
}

bool CallContext::sees_function_name(Cursor at) const {
  for (std::string start; !at.at_end();) {
    start += at.take();
    const auto next = syntax.functions.lower_bound(start);
    if (next == syntax.functions.end() || !next->first.starts_with(start)) return false;
    if (next->first == start) return true;
  }
  return false;
}

bool CallContext::sees_end_of_call(const Cursor& at) const {
  return at.at_stop() || at.sees(markers().closer) || at.sees(markers().opener);
}

}  // namespace aprhost::chat
