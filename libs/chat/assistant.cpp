#include "libs/chat/assistant.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "aprhost/sdk/exact_json.hpp"
#include "libs/chat/adaptation.hpp"
#include "libs/chat/plain_schema.hpp"
#include "libs/chat/reply_grammar.hpp"
#include "libs/chat/whole_prompt.hpp"
#include "libs/grammar/token_index.hpp"

namespace aprhost::chat {
namespace {

using sdk::fail;
using sdk::Json;
using sdk::Status;
using ToolChoice = ReplyRules::ToolChoice;

constexpr size_t kMaxNameBytes = 128;

// Null if it is missing or null. Otherwise it must have the type.
const Json* find_member(const Json& object, const char* name, Json::value_t type) {
  const auto found = object.find(name);
  if (found == object.end() || found->is_null()) return nullptr;
  if (found->type() != type) {
    fail(Status::kMalformed, "'", name, "' must be a JSON ", Json(type).type_name(), ", not ",
         found->type_name());
  }
  return &*found;
}

const Json& require_member(const Json& object, const char* name, Json::value_t type) {
  const Json* found = find_member(object, name, type);
  if (found == nullptr) fail(Status::kMalformed, "'", name, "' is missing");
  return *found;
}

const std::string& string_member(const Json& object, const char* name) {
  return require_member(object, name, Json::value_t::string).get_ref<const std::string&>();
}

bool flag_member(const Json& object, const char* name, bool otherwise) {
  const Json* found = find_member(object, name, Json::value_t::boolean);
  return found == nullptr ? otherwise : found->get<bool>();
}

// One that needs no escape in any syntax.
const std::string& function_name(const Json& function) {
  const std::string& name = string_member(function, "name");
  const auto is_plain = [](char c) {
    return c > ' ' && c <= '~' && std::string_view("\"\\<>[]{}").find(c) == std::string_view::npos;
  };
  if (name.empty() || name.size() > kMaxNameBytes || !std::all_of(name.begin(), name.end(), is_plain)) {
    fail(Status::kMalformed, "'name' must be 1 to ", kMaxNameBytes,
         " ASCII characters, without spaces, quotes, backslashes or brackets");
  }
  return name;
}

void read_tool_choice(const Json& choice, ReplyRules& rules) {
  if (choice == "none" || choice == "required") {
    rules.tool_choice = choice == "none" ? ToolChoice::kNone : ToolChoice::kRequired;
  } else if (choice.is_object() && string_member(choice, "type") == "function") {
    rules.tool_choice = ToolChoice::kNamed;
    rules.function = function_name(require_member(choice, "function", Json::value_t::object));
  } else if (choice != "auto" && !choice.is_null()) {
    fail(Status::kMalformed, R"(must be "auto", "none", "required" or an object whose 'type' is "function")");
  }
}

std::shared_ptr<const Json> read_format(const Json& format) {
  const std::string& type = string_member(format, "type");
  if (type == "json_schema") {
    const Json& named = require_member(format, "json_schema", Json::value_t::object);
    return std::make_shared<Json>(sdk::with_subject(
        "'json_schema'", [&] { return require_member(named, "schema", Json::value_t::object); }));
  }
  if (type != "text" && type != "json_object") {
    fail(Status::kMalformed, R"('type' must be "text", "json_object" or "json_schema")");
  }
  for (const char* name : {"schema", "json_schema"}) {
    if (find_member(format, name, Json::value_t::object) == nullptr) continue;
    fail(Status::kMalformed, "'", name,
         R"(' would be ignored; write {"type": "json_schema", "json_schema": {"schema": ...}})");
  }
  return type == "text" ? nullptr : std::make_shared<Json>(sdk::parse_json(R"({"type": "object"})"));
}

void refuse_other_members(const Json& object, std::initializer_list<std::string_view> known) {
  if (!object.is_object()) return;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (value.is_null() || std::find(known.begin(), known.end(), name) != known.end()) continue;
    fail(Status::kMalformed, "'", name, "' would be ignored; the members here are ", sdk::join(known));
  }
}

Function read_function(const Json& tool) {
  static const Json no_parameters = sdk::parse_json(R"({"properties": {}})");
  if (find_member(tool, "type", Json::value_t::string) != nullptr &&
      string_member(tool, "type") != "function") {
    fail(Status::kBadArgument, R"(only tools whose 'type' is "function" are supported)");
  }
  const Json& function = tool.contains("function") ? tool["function"] : tool;
  if (&function != &tool) refuse_other_members(tool, {"type", "function"});
  refuse_other_members(function, {"type", "name", "description", "parameters", "strict", "return"});
  const Json* parameters = find_member(function, "parameters", Json::value_t::object);
  return {function_name(function), parameters == nullptr || parameters->empty() ? &no_parameters : parameters,
          flag_member(function, "strict", false)};
}

// Those that the rules let the model call. They borrow from `tools`, which is an array or null.
std::vector<Function> callable_functions(const Json& tools, const ReplyRules& rules) {
  std::vector<Function> functions;
  std::set<std::string> names;
  for (size_t i = 0; i < tools.size(); ++i) {
    sdk::with_subject(sdk::concat("tools[", i, ']'), [&] {
      Function function = read_function(tools[i]);
      if (!names.insert(function.name).second)
        fail(Status::kMalformed, "the name '", function.name, "' is taken");
      if (rules.tool_choice == ToolChoice::kNone) return;
      if (rules.tool_choice != ToolChoice::kNamed || function.name == rules.function) {
        functions.push_back(std::move(function));
      }
    });
  }
  if (functions.empty() && rules.tool_choice == ToolChoice::kNamed) {
    fail(Status::kBadArgument, "tool_choice: '", rules.function, "' is not among the tools");
  }
  if (functions.empty() && rules.tool_choice == ToolChoice::kRequired) {
    fail(Status::kBadArgument, "tool_choice: a call is required, but there are no tools");
  }
  return functions;
}

bool needs_constraint(std::span<const Function> functions, const ReplyRules& rules) {
  if (rules.schema != nullptr) return true;
  if (functions.empty()) return false;
  return rules.tool_choice != ToolChoice::kAuto || !rules.parallel_calls ||
         std::any_of(functions.begin(), functions.end(),
                     [](const Function& function) { return function.is_strict; });
}

}  // namespace

ReplyRules ReplyRules::from_json(const Json& request) {
  ReplyRules rules;
  if (const auto choice = request.find("tool_choice"); choice != request.end()) {
    sdk::with_subject("tool_choice", [&] { read_tool_choice(*choice, rules); });
  }
  rules.parallel_calls = flag_member(request, "parallel_tool_calls", true);
  if (const Json* format = find_member(request, "response_format", Json::value_t::object)) {
    rules.schema = sdk::with_subject("response_format", [&] { return read_format(*format); });
  }
  return rules;
}

class Assistant::State {
 public:
  explicit State(const tokenizer::Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  Turn prepare(Conversation conversation, ReplyRules rules) const {
    const Json tools = sdk::parse_json(json_text(conversation.tools()).bytes());
    const std::vector<Function> functions = callable_functions(tools, rules);
    if (functions.empty()) {
      conversation.drop_tools();
    } else if (traits().loses_references || !traits().lost_parameter_names.empty()) {
      const Json exact = sdk::parse_exact_json(json_text(conversation.tools()).bytes());
      conversation.replace_tools(to_value(with_plain_schemas(exact, traits()), core::Origin::kMessage));
    }
    const auto adapt = [&](Conversation& arranged) {
      if (!functions.empty() || has_tool_history(arranged)) adapt_tools(arranged, traits());
    };
    // A model that never learnt to call does not stop calling either.
    if (rules.tool_choice == ToolChoice::kRequired && !traits().describes_tools) rules.parallel_calls = false;
    return prepare(whole_prompt(vocabulary_, std::move(conversation), adapt), functions, rules);
  }

  Turn prepare(Prompt prompt, std::span<const Function> functions, const ReplyRules& rules) const {
    ReplySyntax syntax{.reasoning = reasoning_markers(vocabulary_, prompt),
                       .is_json = rules.schema != nullptr};
    if (!functions.empty()) syntax.calls = call_syntax();
    grammar::Effort effort;
    for (const Function& function : functions) {
      grammar::MemberTypes& types = syntax.functions[function.name];
      if (syntax.calls != CallSyntax::kTagged) continue;
      types = sdk::with_subject("tools", [&] { return grammar::member_types(*function.parameters, effort); });
    }
    Turn turn{.prompt = std::move(prompt)};
    const bool is_constrained = needs_constraint(functions, rules);
    if (const ReasoningMarkers& markers = syntax.reasoning; !markers.end.empty()) {
      // The grammar can ask only for control tokens.
      syntax.reasoning_ends_with_token =
          is_constrained ? index()->control_token(markers.end).has_value() : is_token(markers.end);
      syntax.reasoning_starts_with_token = is_token(token_part(markers.start)) && !is_constrained;
    }
    if (is_constrained) {
      turn.make_constraint = constrain_reply(index(), syntax, functions, rules);
    } else if (!functions.empty()) {
      syntax.opens_with_token = is_token(opening_marker(syntax.calls));
    }
    turn.syntax = std::move(syntax);
    return turn;
  }

 private:
  bool is_token(std::string_view text) const {
    const core::Tokenizer& tokenizer = vocabulary_.tokenizer;
    return std::ranges::any_of(tokenizer.encode(text),
                               [&](core::Token token) { return tokenizer.piece(token) == text; });
  }

  CallSyntax call_syntax() const {
    const std::optional<CallSyntax> syntax = traits().syntax;
    if (!syntax) {
      fail(Status::kBadArgument,
           "tools: the chat template has a syntax for tool calls that is not implemented");
    }
    return *syntax;
  }

  const ToolTraits& traits() const {
    const std::lock_guard lock(traits_mutex_);
    if (!traits_) traits_ = ToolTraits::of(vocabulary_);
    return *traits_;
  }

  std::shared_ptr<const grammar::TokenIndex> index() const {
    const std::lock_guard lock(index_mutex_);
    if (index_ == nullptr) index_ = std::make_shared<grammar::TokenIndex>(vocabulary_);
    return index_;
  }

  const tokenizer::Vocabulary& vocabulary_;
  // Each is made when first needed, and never changes.
  mutable std::mutex traits_mutex_;
  mutable std::optional<ToolTraits> traits_;
  mutable std::mutex index_mutex_;
  mutable std::shared_ptr<const grammar::TokenIndex> index_;
};

Assistant::Assistant(const tokenizer::Vocabulary& vocabulary) : state_(std::make_unique<State>(vocabulary)) {}
Assistant::Assistant(Assistant&&) noexcept = default;
Assistant& Assistant::operator=(Assistant&&) noexcept = default;
Assistant::~Assistant() = default;

Turn Assistant::prepare(const Conversation& conversation, const ReplyRules& rules) const {
  return state_->prepare(conversation, rules);
}

Turn Assistant::prepare(Prompt prompt, const ReplyRules& rules) const {
  return state_->prepare(std::move(prompt), callable_functions(nullptr, rules), rules);
}

}  // namespace aprhost::chat
