#include "apps/cli/batch/task.hpp"

#include <algorithm>

#include "apps/cli/options/prompt.hpp"
#include "libs/openai/reader.hpp"
#include "libs/openai/request_json.hpp"

namespace aprhost::app {
namespace {

// The seeds of two lines stay apart, although each choice takes the next one, and so do those of two runs
// whose --seed differs by little.
constexpr uint64_t kLineSeedStep = uint64_t{1} << 32;

// The text of a member's value. A parser would round a long number, and respell 1e3. `object` is valid JSON.
std::string_view member_text(std::string_view object, std::string_view name) {
  constexpr std::string_view kSpace = " \t\r\n";
  std::string_view found = "null";
  std::string_view key;
  size_t start = 0;  // Of the current key, and then of its value.
  size_t depth = 0;
  for (size_t i = 0; i < object.size(); ++i) {
    const char c = object[i];
    if (c == '"') {
      for (++i; object[i] != '"'; ++i) i += object[i] == '\\' ? 1 : 0;
    } else if (c == '{' || c == '[') {
      if (++depth == 1) start = i + 1;
    } else if (depth == 1 && (c == ':' || c == ',' || c == '}')) {
      start = object.find_first_not_of(kSpace, start);
      const std::string_view text = object.substr(start, object.find_last_not_of(kSpace, i - 1) + 1 - start);
      if (c == ':') key = text;
      if (c != ':' && sdk::parse_json(key).get_ref<const std::string&>() == name) found = text;
      start = i + 1;
    } else if (c == '}' || c == ']') {
      --depth;
    }
  }
  return found;
}

bool has_system_message(const sdk::Json& messages) {
  return std::ranges::any_of(messages, [](const sdk::Json& message) {
    return message.contains("role") && (message["role"] == "system" || message["role"] == "developer");
  });
}

// Lines are often a data set's, with columns of their own.
runtime::Request read_line_fields(openai::Fields& fields, runtime::Request base) {
  try {
    return openai::read_request(fields, std::move(base));
  } catch (const runtime::BadField& error) {
    if (fields.was_read(error.field) || !fields.object().contains(error.field)) throw;
    sdk::fail(error.status(), error.what(), "; data of your own can go into 'metadata'");
  }
}

}  // namespace

TaskReader::TaskReader(const Invocation& invocation, runtime::Model model, runtime::Request flags)
    : invocation_(invocation),
      model_(std::move(model)),
      flags_(std::move(flags)),
      uses_template_(uses_template(invocation, model_)),
      system_(read_system_message(invocation)) {
  if (uses_template_) set_template_variables(invocation, flags_);
}

Task TaskReader::read(std::string_view line, uint64_t index) const {
  sdk::Json json = openai::parse_request(line);
  const auto has = [&](const char* name) { return json.contains(name) && !json[name].is_null(); };
  if (has("prompt") == has("messages") || (has("prompt") && !json["prompt"].is_string())) {
    sdk::fail(sdk::Status::kMalformed, R"(expected an object with either the string "prompt" or "messages")");
  }
  for (const char* name : {"messages", "system"}) {
    if (!uses_template_ && has(name)) openai::refuse_field(name, "needs a chat template, and none is in use");
  }
  openai::Fields fields(json);
  fields.allow({"task_id"});
  const std::optional<std::string> system = fields.text("system");
  runtime::Request base = flags_;
  if (base.sampling.seed) *base.sampling.seed += index * kLineSeedStep;

  if (std::optional<std::string> prompt = fields.text("prompt")) {
    set_text(invocation_, model_, std::move(*prompt), system ? system : system_, base);
  } else if (sdk::Json& messages = json["messages"]; messages.is_array() && !messages.empty()) {
    if (system || (system_ && !has_system_message(messages)))
      messages.insert(messages.begin(),
                      sdk::Json{{"role", "system"}, {"content", system ? *system : *system_}});
  }
  Task task{std::string(member_text(line, "task_id")), read_line_fields(fields, std::move(base))};
  task.request.streams = false;  // A line is printed when it is whole.
  return task;
}

}  // namespace aprhost::app
