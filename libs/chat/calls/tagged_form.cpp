// A call with a tag around each argument, as Qwen3-Coder writes it. Only the schema tells 12 from "12", and
// nothing is escaped, so only what follows a tag tells whether it is one or part of a value.
#include <optional>
#include <set>

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/chat/calls/loose_json.hpp"
#include "libs/chat/calls/reader.hpp"
#include "libs/chat/calls/tags.hpp"

namespace aprhost::chat {
namespace {

using grammar::Types;

// That of a JSON value which begins so; none if it is a string or no value.
Types type_by_start(char first) {
  if (first == '{') return grammar::kObject;
  if (first == '[') return grammar::kArray;
  if (first == 'n') return grammar::kNull;
  if (first == 't' || first == 'f') return grammar::kBoolean;
  return first == '-' || (first >= '0' && first <= '9') ? grammar::kNumber : 0;
}

// It is a string unless it looks like another of the types, which no string of grammar::tagged_members does.
std::string typed_json(std::string_view text, Types types) {
  std::string as_string = '"' + json_escaped(text) + '"';
  const std::optional<MendedJson> value = mend_json(text);
  if (!value) return as_string;
  const bool has_type = (type_by_start(value->json[0]) & types) != 0;
  if ((types & grammar::kString) != 0) {
    const bool is_plain = !value->is_guessed && !is_space(text.front()) && !is_space(text.back()) &&
                          text[0] != '(' && text[0] != '/';
    return has_type && is_plain ? value->json : as_string;
  }
  if (!value->json.starts_with('"')) return has_type || !value->is_guessed ? value->json : as_string;
  // In quotes, or in another letter case.
  const std::string inner = sdk::parse_json(value->json).get<std::string>();
  for (const std::string& spelling : {inner, sdk::lower_case(inner)}) {
    const std::optional<MendedJson> meant = mend_json(spelling);
    if (meant && !meant->is_guessed && (type_by_start(meant->json[0]) & types) != 0) return meant->json;
  }
  return as_string;
}

// Whether `wanted` comes before either of the others does.
bool comes_first(Cursor at, std::string_view wanted, std::string_view other, std::string_view another) {
  for (const size_t limit = at.offset() + kMaxLookaheadBytes; at.offset() < limit && !at.at_end();
       at.take()) {
    if (at.peek() != '<') continue;
    if (at.sees(wanted)) return true;
    if (at.sees(other) || at.sees(another)) return false;
  }
  return false;
}

bool is_closed_later(const Cursor& at) {
  return comes_first(at, kParameterEnd, kParameterStart, kFunctionStart);
}

class TaggedReader final : public CallReader {
 public:
  TaggedReader(const CallContext& context, const CallContext::Function& function)
      : context_(context),
        types_(function.second),
        is_exact_(context.syntax.is_constrained && context.is_marked) {
    context.sink.begin_call(function.first);
  }

  bool step(Cursor& at) override {
    if (json_) {
      is_whole_ = !json_->step(at);
      context_.add_arguments(json_->take());
      if (is_whole_) json_.reset();
      return true;
    }
    if (!value_) return read_tag(at);
    if (at.at_cut()) {
      context_.add_arguments(value_->held);
      return false;
    }
    read_value(at);
    return true;
  }

 private:
  struct Value {
    std::string name;
    Types types;
    std::string_view line_break;  // One on each side belongs to the tags. Empty if none followed the first.
    size_t start;
    std::string held;                     // Unless it can only be a string, which is passed on as it comes.
    size_t open_tags = 0;                 // Of parameters, which it holds as text.
    std::optional<ProperEnd> proper_end;  // If it began as the template writes it.
    std::optional<size_t> end;            // Once that is known to be further on.
  };

  // Also <NAME>, for one that the function lists.
  std::optional<std::string_view> take_parameter(Cursor& at) const {
    if (const std::optional<std::string_view> name = take_tag(at, kParameterStart)) return name;
    Cursor next = at;
    if (!next.skip("<")) return std::nullopt;
    const std::string_view name = next.take_until("<>\n ");
    if (!types_.listed.contains(name) || given_.contains(name) || !next.skip(">")) return std::nullopt;
    at = next;
    return name;
  }

  bool sees_parameter(Cursor at) const { return take_parameter(at).has_value(); }

  bool read_tag(Cursor& at) {
    Cursor next = at.after_space();
    if (is_space(next.peek())) {
      at = next;
      return true;
    }
    if (!is_whole_) {
      if (const std::optional<std::string_view> name = take_parameter(next))
        return begin_value(*name, at, next);
      if (given_.empty() && next.sees("{")) {
        json_.emplace(context_.markers());
        at = next;
        return true;
      }
    }
    if (next.skip(kParameterEnd)) {
      at = next;
      return true;
    }
    const bool is_closed = next.skip(kFunctionEnd);
    if (is_closed && !is_whole_ && sees_tag(next.after_space(), kParameterStart)) {
      at = next;
      return true;
    }
    const bool is_unfinished =
        !is_closed && (next.skip_unfinished(kFunctionEnd) || skip_unfinished_tag(next));
    const bool is_cut = !is_closed && next.at_cut();
    if (!is_whole_ && given_.empty()) context_.add_arguments("{");
    if (!is_whole_ && !is_cut) context_.add_arguments("}");
    if (is_closed || is_unfinished) at = next;
    return false;
  }

  // The reply was cut within what may be the tag of a parameter.
  static bool skip_unfinished_tag(Cursor& at) {
    Cursor next = at;
    if (!next.skip("<")) return false;
    next.take_until("<>\n");
    if (!next.at_cut()) return false;
    at = next;
    return true;
  }

  bool begin_value(std::string_view name, Cursor& at, Cursor after_tag) {
    const std::string_view line_break = after_tag.skip("\n") ? "\n" : (after_tag.skip("\r\n") ? "\r\n" : "");
    value_ = {.name = std::string(name),
              .types = types_[name],
              .line_break = line_break,
              .start = after_tag.offset()};
    if (!has_slipped_ && !is_exact_ && line_break == "\n" && at.after_space().sees(kParameterStart))
      value_->proper_end.emplace(context_, types_, after_tag);
    context_.add_arguments((given_.empty() ? "{\"" : ", \"") + json_escaped(name) + "\": ");
    if (value_->types == grammar::kString) context_.add_arguments("\"");
    given_.emplace(name);
    at = after_tag;
    return true;
  }

  void read_value(Cursor& at) {
    const bool is_string = value_->types == grammar::kString;
    if (const std::optional<Cursor> after = is_exact_ ? exact_end(at) : free_end(at)) {
      context_.add_arguments(is_string ? "\"" : typed_json(value_->held, value_->types));
      value_.reset();
      at = *after;
      return;
    }
    if (at.sees(kParameterStart)) {
      ++value_->open_tags;
    } else if (value_->open_tags > 0 && at.sees(kParameterEnd)) {
      --value_->open_tags;
    }
    const char byte = at.take();
    if (is_string) return context_.add_arguments(json_escaped({&byte, 1}));
    value_->held += byte;
  }

  // If the value ends here, where the call goes on. The only slip that a constraint allows is to leave out
  // the closing tag before the next parameter.
  std::optional<Cursor> exact_end(Cursor at) const {
    if (at.at_end()) return at;
    if (!at.skip("\n")) return std::nullopt;
    if (at.sees(kParameterStart) && ((value_->types & grammar::kString) == 0 || opens_next_value(at, true)))
      return at;
    if (!at.skip(kParameterEnd)) return std::nullopt;
    Cursor next = at;
    const bool is_tag = next.skip("\n") && (next.sees(kParameterStart) || next.sees(kFunctionEnd));
    return is_tag ? std::optional(at) : std::nullopt;
  }

  // Nothing is mended in a value that has its proper end.
  std::optional<Cursor> free_end(Cursor at) {
    if (!value_->end) {
      const std::optional<Cursor> likely = likely_end(at);
      if (!likely || !value_->proper_end || is_plain_end(at)) return likely;
      value_->end = value_->proper_end->find(at.offset());
      has_slipped_ = !value_->end;
      if (has_slipped_) return likely;
    }
    if (at.offset() < *value_->end) return std::nullopt;
    at.skip("\n");
    at.skip(kParameterEnd);
    return at;
  }

  // The closing tag starts a line, and the call goes on after it, so there is no need to search.
  bool is_plain_end(Cursor at) const {
    const bool starts_line = at.offset() == value_->start || at.sees("\n");
    at.skip("\n");
    if (value_->open_tags > 0 || !starts_line || !at.skip(kParameterEnd)) return false;
    at = at.after_space();
    // A doubled tag is likelier than a value that ends with one.
    if (sees_next_proper_tag(at) || at.sees(kParameterEnd)) return true;
    const std::optional<std::string_view> name = take_parameter(at);
    return name && types_.listed.contains(*name) && !given_.contains(*name);
  }

  std::optional<Cursor> likely_end(Cursor at) const {
    const bool is_first = at.offset() == value_->start;
    const bool starts_line = at.skip(value_->line_break.empty() ? "\n" : value_->line_break) || is_first;
    if (at.at_stop()) return at;
    if (at.peek() != '<') return std::nullopt;
    Cursor after = at;
    bool is_end = false;
    if (skip_closing_tag(after)) {
      is_end = closes_value(after, starts_line, at.sees(kParameterEnd));
    } else if (starts_line && after.skip_unfinished(kParameterEnd)) {
      is_end = after.at_stop();
    } else {
      after = at;
      is_end = opens_next_value(at, starts_line) || ends_function(at);
    }
    return is_end ? std::optional(after) : std::nullopt;
  }

  // </parameter>, or what models write for it.
  bool skip_closing_tag(Cursor& at) const {
    Cursor next = at;
    if (!next.skip("</")) return false;
    const std::string_view word = next.take_until("<>\n ");
    const bool is_tag = word == "parameter" || word == "parameters" || word == value_->name ||
                        word == "parameter=" + value_->name;
    if (!is_tag || !(next.skip(">") || next.sees("\n"))) return false;
    at = next;
    return true;
  }

  bool closes_value(const Cursor& after, bool starts_line, bool is_proper) const {
    const Cursor next = after.after_space();
    const bool is_followed_well = next.at_end() || sees_tag(next, kParameterStart) ||
                                  next.sees(kFunctionEnd) || context_.sees_end_of_call(next) ||
                                  sees_tag(next, kFunctionStart);
    if (is_followed_well) return value_->open_tags == 0 || !is_proper || !holds_example(next);
    if (next.sees(kParameterEnd)) return is_proper && starts_line && value_->open_tags == 0;
    if (sees_parameter(next)) return is_proper || !is_closed_later(after);
    return is_proper && !is_closed_later(after);
  }

  // The value has opened a parameter as text. That is a whole example if there is a closing tag to spare.
  static bool holds_example(Cursor at) {
    size_t open_count = 0;
    for (const size_t limit = at.offset() + kMaxLookaheadBytes; at.offset() < limit && !at.at_end();
         at.take()) {
      if (at.sees(kParameterStart)) ++open_count;
      if (at.sees(kParameterEnd) && open_count-- == 0) return true;
    }
    return false;
  }

  // The value was not closed if a parameter follows that the call still lacks, and does not get later.
  bool opens_next_value(const Cursor& at, bool starts_line) const {
    Cursor after = at;
    const std::optional<std::string_view> name = take_tag(after, kParameterStart);
    if (!name || given_.contains(*name)) return false;
    if (!types_.listed.empty() && !types_.listed.contains(*name)) return false;
    if (!starts_line && !value_->line_break.empty() && !after.sees("\n")) return false;
    return !comes_first(after, after.text_before().substr(at.offset()), kFunctionEnd, kFunctionStart) &&
           !holds_two_closing_tags(after);
  }

  // Then the first belongs to the tag before the cursor, and the second to the value around it.
  static bool holds_two_closing_tags(Cursor at) {
    if (!is_closed_later(at)) return false;
    while (!at.skip(kParameterEnd)) at.take();
    return !at.after_space().sees(kParameterEnd) && is_closed_later(at);
  }

  bool ends_function(Cursor at) const {
    if (at.skip(kFunctionEnd)) {
      at = at.after_space();
      if (!at.at_end() && !context_.sees_end_of_call(at) && !sees_tag(at, kFunctionStart)) return false;
    } else if (!at.sees(context_.markers().closer)) {
      return false;
    }
    return !is_closed_later(at);
  }

  const CallContext context_;
  const grammar::MemberTypes& types_;
  const bool is_exact_;
  std::set<std::string, std::less<>> given_;
  std::optional<Value> value_;
  std::optional<LooseJson> json_;  // If the arguments are one object instead.
  bool is_whole_ = false;          // That object has ended.
  bool has_slipped_ = false;       // A value had no proper end, so that of the others is not searched for.
};

}  // namespace

std::unique_ptr<CallReader> tagged_form(Cursor& at, const CallContext& context) {
  Cursor next = at;
  std::optional<std::string_view> name = take_tag(next, kFunctionStart);
  if (!name && context.is_marked) name = take_tag(next, kFunctionStart.substr(1));
  const CallContext::Function* function = name ? context.find_function(*name) : nullptr;
  if (function == nullptr || (!context.is_marked && next.after_space().at_end())) return nullptr;
  at = next;
  return std::make_unique<TaggedReader>(context, *function);
}

}  // namespace aprhost::chat
