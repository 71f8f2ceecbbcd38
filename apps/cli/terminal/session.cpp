#include "apps/cli/terminal/session.hpp"

#include <algorithm>
#include <cstdlib>

#include "apps/cli/input_file.hpp"
#include "apps/cli/io.hpp"
#include "apps/cli/options/compute.hpp"
#include "apps/cli/options/generation.hpp"
#include "apps/cli/options/prompt.hpp"
#include "apps/cli/terminal/input.hpp"
#include "apps/cli/terminal/reply.hpp"
#include "apps/cli/terminal/saved_chat.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/openai/writer.hpp"

namespace aprhost::app {
namespace {

using sdk::fail;
using sdk::Json;
using sdk::Status;

constexpr std::string_view kNeedsStdin = "a chat reads its turns from standard input, so give a file";
constexpr std::string_view kHelp = R"(/system [TEXT]   set the system message, or show it
/clear           forget the turns so far; the system message stays
/clear history   erase the lines that you have typed, which the arrow keys bring back
/save FILE       write the conversation as JSON, which --messages reads too
/load FILE       go on with a saved conversation instead of this one
/backend [NAME]  move to another backend, or show the one in use
/stats           the context in use, and the speed of the last reply
/exit            leave; so does Ctrl-D
Ctrl-C stops a reply. For several lines, end each with \ or put them between """ and """.
A message that starts with a slash takes two.)";

std::string trimmed(std::string_view text) {
  const size_t first = std::min(text.find_first_not_of(" \t\n"), text.size());
  return std::string(text.substr(first, text.find_last_not_of(" \t\n") + 1 - first));
}

// As a shell would take it, since people type it so.
std::string file_name(std::string typed) {
  if (typed.empty()) fail(Status::kBadArgument, "give the name of a file");
  if (typed.size() > 2 && (typed[0] == '"' || typed[0] == '\'') && typed.back() == typed[0])
    return typed.substr(1, typed.size() - 2);
  const char* home = std::getenv("HOME");
  return home != nullptr && typed.starts_with("~/") ? home + typed.substr(1) : typed;
}

class Session {
 public:
  explicit Session(const Invocation& invocation)
      : invocation_(invocation),
        flags_(request_from_flags(invocation, runtime::SamplingDefaults::kModel)),
        options_(run_options(invocation)),
        model_(load_model(invocation)),
        warnings_(invocation) {
    model_.network();  // If it cannot run, that is the first thing to say.
    if (model_.vocabulary().chat_templates.empty()) {
      fail(Status::kBadArgument, model_.file().path,
           ": this model has no chat template, so it cannot chat; 'run -p TEXT' has it continue a text");
    }
    if (const auto path = invocation.text("messages")) load(*path);
    if (const auto text = read_system_message(invocation)) set_system(*text);
    if (was_stdin_read()) fail(Status::kBadArgument, kNeedsStdin);
    runner_.emplace(model_, options_);
  }

  // False to leave.
  bool take(const std::string& turn, ChatInput& input) {
    require_utf8("the message", turn);
    if (!turn.starts_with('/') || turn.starts_with("//")) {
      if (!trimmed(turn).empty()) answer(turn.substr(turn.starts_with('/')), input);
      return true;
    }
    const size_t end = std::min(turn.find_first_of(" \t\n"), turn.size());
    const std::string command = sdk::lower_case(turn.substr(0, end));
    const std::string argument = trimmed(turn.substr(end));
    if (command == "/exit" || command == "/quit" || command == "/bye") return false;
    obey(command, argument, input);
    return true;
  }

 private:
  void obey(const std::string& command, const std::string& argument, ChatInput& input) {
    if (command == "/system") {
      if (!argument.empty()) set_system(argument);
      sdk::inform("system message: ",
                  has_system() ? messages()[0]["content"].dump() : "the template's own, if any");
    } else if (command == "/clear" && sdk::lower_case(argument) == "history") {
      input.erase_history();
      sdk::inform("the history of typed lines is erased");
    } else if (command == "/clear") {
      if (!argument.empty()) fail(Status::kBadArgument, "write /clear, or /clear history");
      messages().erase(messages().begin() + has_system(), messages().end());
      used_tokens_ = 0;
      sdk::inform("the conversation starts anew",
                  input.is_terminal() ? "; '/clear history' erases the typed lines too" : "");
    } else if (command == "/save") {
      const std::string path = file_name(argument);
      saved_.save(path, content_);
      sdk::inform("saved ", messages().size(), " messages to ", path);
    } else if (command == "/load") {
      load(file_name(argument));
    } else if (command == "/backend") {
      if (argument.empty()) return log_backend();
      runner_->swap(argument);
    } else if (command == "/stats") {
      log_backend();
      sdk::inform("context: ", used_tokens_, " of ", runner_->context_tokens(),
                  " tokens; messages: ", messages().size());
      if (!last_speed_.empty()) sdk::inform(last_speed_);
    } else if (command == "/help" || command == "/?") {
      sdk::inform(kHelp);
    } else {
      fail(Status::kBadArgument, "there is no command ", command, "; /help lists them, and // sends a slash");
    }
  }

  void answer(const std::string& text, ChatInput& input) {
    runtime::Plan plan = prepare(request_for(fields_, messages(), text));
    warnings_.of_variables(plan.turn.prompt);
    warnings_.of_sampling(plan);
    // Else the same question after /clear would always get the same answer.
    plan.sampling.seed += reply_count_++;
    plan.request.streams |= is_terminal(Stream::kOutput);

    const std::vector<core::Token> prompt = plan.turn.prompt.tokens;
    const size_t cached = std::ranges::mismatch(computed_, prompt).in1 - computed_.begin();
    // A Ctrl-C may have come just before the reply began.
    const auto goes_on = [&](size_t) { return !input.take_interrupt(); };
    const Answer answer =
        generate_answer(*runner_, std::move(plan), {.likely_cached_tokens = cached, .goes_on = goes_on});
    const runtime::Reply& reply = answer.reply();
    if (!reply.tokens.empty()) computed_ = prompt;
    computed_.insert(computed_.end(), reply.tokens.begin(), reply.tokens.end());
    if (reply.end.finish == runtime::Finish::kCancelled && reply.content.empty() && reply.reasoning.empty() &&
        reply.calls.empty())
      return sdk::inform("stopped; the message was dropped");
    messages().push_back({{"role", "user"}, {"content", text}});
    messages().push_back(openai::message_json(reply));
    messages().back().erase("refusal");  // It is always null.
    used_tokens_ = prompt.size() + reply.tokens.size();
    last_speed_ = describe_speed(reply.end.usage);
    answer.require_sound();
  }

  runtime::Plan prepare(runtime::Request request) const {
    try {
      return runner_->prepare(std::move(request));
    } catch (const runtime::ContextOverflow& overflow) {
      const runtime::ContextOverflow::Figures& figures = overflow.figures;
      using Limit = runtime::ContextOverflow::Limit;
      const std::string_view flag = figures.limit == Limit::kCacheBudget ? "--cache-size" : "--context";
      fail(Status::kInferenceFailed, "the context is full: with this message the conversation has ",
           figures.is_exact ? "" : "over ", figures.prompt_tokens, " tokens, and there is room for ",
           figures.context_tokens, ". The message was not sent. /clear starts anew",
           figures.limit == Limit::kModel
               ? ""
               : sdk::concat("; or /save, and start again with --messages and a larger ", flag));
    }
  }

  static Json with_next_message(Json fields, const Json& messages, const std::string& text) {
    fields["messages"] = messages;
    fields["messages"].push_back({{"role", "user"}, {"content", text}});
    return fields;
  }

  runtime::Request request_for(const Json& settings, const Json& messages, const std::string& text) const {
    const Json json = with_next_message(settings, messages, text);
    openai::Fields fields(json);
    runtime::Request request = request_from_file(invocation_, flags_, fields);
    set_template_variables(invocation_, request);
    // A chat that was saved under another model's template may have variables for that one.
    for (const auto& [name, value] : std::get<chat::Conversation>(request.input).variables().entries())
      request.hints.emplace_back(name.bytes());
    return request;
  }

  // Throws unless the template takes the conversation with a next message.
  size_t try_out(const Json& settings, const Json& messages) {
    const runtime::Request request = request_for(settings, messages, "");
    require_printable(request, "cannot be shown in a chat; 'run --json' shows that");
    const chat::Prompt prompt = runtime::render(model_, request);
    warnings_.of_variables(prompt);
    return prompt.tokens.size();
  }

  void set_system(const std::string& text) {
    require_utf8("the system message", text);
    Json next = messages();
    if (!has_system()) next.insert(next.begin(), Json::object({{"role", "system"}}));
    next[0]["content"] = text;
    used_tokens_ = try_out(fields_, next);
    messages() = std::move(next);
  }

  // The members of a file that go with each message. It may have others too, such as a title.
  Json fields_of(Json content, const std::string& path) const {
    content.erase("messages");
    while (true) {
      const Json json = with_next_message(content, Json::array(), "");
      openai::Fields fields(json);
      try {
        request_from_file(invocation_, flags_, fields, path);
        return content;
      } catch (const runtime::BadField& error) {
        if (fields.was_read(error.field) || content.erase(error.field) == 0) throw;
        sdk::warn(path, ": '", error.field, "' has no effect; /save keeps it");
      }
    }
  }

  void load(const std::string& path) {
    if (path == "-") fail(Status::kBadArgument, kNeedsStdin);
    Json stored = read_request(path);
    sdk::with_subject(path, [&] {
      Json content = as_request_object(stored);
      if (content.contains("continue_final_message") && content["continue_final_message"] == true)
        sdk::warn(path, ": a chat goes on with your next message, so 'continue_final_message' has no effect");
      // They were about the file's last message.
      content.erase("continue_final_message");
      content.erase("add_generation_prompt");
      Json fields = fields_of(content, path);
      used_tokens_ = try_out(fields, content["messages"]);
      fields_ = std::move(fields);
      content_ = std::move(content);
    });
    saved_.adopt(path, std::move(stored));
    sdk::inform("loaded ", messages().size(), " messages");
  }

  void log_backend() {
    const runtime::Scheduler::Status status = runner_->status();
    sdk::inform("backend: ", status.backend, " (", status.device, ")");
  }

  Json& messages() { return content_["messages"]; }
  bool has_system() { return !messages().empty() && messages()[0]["role"] == "system"; }

  const Invocation& invocation_;
  const runtime::Request flags_;
  const runtime::RunOptions options_;
  const runtime::Model model_;
  std::optional<runtime::Runner> runner_;  // Compiled once the flags and the file have passed.
  RequestWarnings warnings_;
  Json content_ = {{"messages", Json::array()}};  // What /save writes.
  Json fields_ = Json::object();                  // Those of its other members that are obeyed.
  SavedChat saved_;
  std::vector<core::Token> computed_;  // The last prompt and its reply.
  uint64_t reply_count_ = 0;
  size_t used_tokens_ = 0;
  std::string last_speed_;
};

}  // namespace

Status converse(const Invocation& invocation) {
  Session session(invocation);
  ChatInput input;
  if (input.is_terminal()) sdk::inform("Type a message. /help lists the commands, and Ctrl-D leaves.");
  while (const std::optional<std::string> turn = input.read_turn()) {
    try {
      if (!session.take(*turn, input)) break;
    } catch (const sdk::Error& error) {
      if (!input.is_terminal()) throw;
      sdk::inform("error: ", error.what());
    }
    if (!input.is_terminal()) end_if_interrupted();
  }
  return Status::kOk;
}

}  // namespace aprhost::app
