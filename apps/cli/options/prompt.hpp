// The flags that say what a model is asked.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <set>

#include "apps/cli/command.hpp"
#include "libs/runtime/plan.hpp"

namespace aprhost::app {

// --prompt, --file, --raw and --no-stdin, with system_options() and messages_options().
Options prompt_options();
// --system and --system-file.
Options system_options();
// --messages, --no-think and --template-var.
Options messages_options();

// Whether a flag or the second operand gives one.
bool gives_prompt(const Invocation& invocation);
// Throws for a flag that needs the template, if it is not used.
bool uses_template(const Invocation& invocation, const runtime::Model& model);
// Call it once: the file may be a pipe.
std::optional<std::string> read_system_message(const Invocation& invocation);

// Gives `request` a text that the user wrote as its input: the user's message, or plain text.
void set_text(const Invocation& invocation, const runtime::Model& model, std::string text,
              const std::optional<std::string>& system, runtime::Request& request);
// From --no-think and --template-var, for an input that is a conversation. They are hints.
void set_template_variables(const Invocation& invocation, runtime::Request& request);

// The object in a --messages file, which may hold just the array of messages.
nlohmann::ordered_json as_request_object(nlohmann::ordered_json content);

// `base`, with the input that the flags and piped text give. The fields of a --messages file set what no flag
// does.
runtime::Plan read_plan(const Invocation& invocation, const runtime::Model& model, runtime::Request base);
// The same, for a prompt that is only shown or traced. `otherwise` is the text if the user gives none.
chat::Prompt read_prompt(const Invocation& invocation, const runtime::Model& model,
                         std::optional<std::string_view> otherwise = std::nullopt);

// Warns of what has no effect, or not the effect that the user may expect. Each warning comes once.
class RequestWarnings {
 public:
  // Borrows `invocation`.
  explicit RequestWarnings(const Invocation& invocation) : invocation_(invocation) {}

  void of_variables(const chat::Prompt& prompt);
  void of_special_tokens(const chat::Prompt& prompt, const runtime::Model& model);
  void of_sampling(const runtime::Plan& plan);

 private:
  void warn_once(const std::string& warning);

  const Invocation& invocation_;
  std::set<std::string, std::less<>> given_;
};

}  // namespace aprhost::app
