#include "apps/cli/terminal/session.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>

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
#include "libs/chat/whole_prompt.hpp"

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
        options_(generate_options(invocation)),
        model_(load_library_model(invocation)) {
    if (model_.parts().vocabulary.chat_templates.empty()) {
      fail(Status::kBadArgument, model_.parts().file.path,
           ": this model has no chat template, so it cannot chat; 'run -p TEXT' has it continue a text");
    }
    if (const auto path = invocation.text("messages")) load(*path);
    if (const auto text = read_system_message(invocation)) set_system(*text);
    if (was_stdin_read()) fail(Status::kBadArgument, kNeedsStdin);
    model_.parts().engine();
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
      saved_.save(path, request_);
      sdk::inform("saved ", messages().size(), " messages to ", path);
    } else if (command == "/load") {
      load(file_name(argument));
    } else if (command == "/backend") {
      argument.empty() ? log_backend() : model_.swap_backend(argument);
    } else if (command == "/stats") {
      log_backend();
      sdk::inform("context: ", used_tokens_, " of ", model_.parts().context_tokens,
                  " tokens; messages: ", messages().size());
      if (!last_speed_.empty()) sdk::inform(last_speed_);
    } else if (command == "/help" || command == "/?") {
      sdk::inform(kHelp);
    } else {
      fail(Status::kBadArgument, "there is no command ", command, "; /help lists them, and // sends a slash");
    }
  }

  void answer(const std::string& text, ChatInput& input) {
    Json next = request_;
    next["messages"].push_back({{"role", "user"}, {"content", text}});
    const chat::Prompt prompt = render(next);
    if (const uint32_t context = model_.parts().context_tokens; prompt.tokens.size() >= context) {
      fail(Status::kInferenceFailed, "the context is full: with this message the conversation has ",
           prompt.tokens.size(), " tokens, and there is room for ", context,
           ". The message was not sent. /clear starts anew; or /save, and start again with --messages and a "
           "larger --context");
    }
    const auto show = [&](std::string_view piece) {
      print_reply_text(piece);
      if (input.take_interrupt()) model_.cancel();  // It came just before the reply began.
    };
    const size_t cached = std::ranges::mismatch(computed_, prompt.tokens).in1 - computed_.begin();
    const Reply reply = generate_reply(model_, prompt.tokens, options_, show, cached);
    if (!reply.tokens.empty()) computed_ = prompt.tokens;
    computed_.insert(computed_.end(), reply.tokens.begin(), reply.tokens.end());
    print("\n");
    // Else the same question after /clear would always get the same answer.
    options_.seed = (options_.seed + 1) % kRandomSeed;
    log_cut(reply, prompt.tokens.size());
    if (reply.finish == Finish::kCancelled && reply.text.empty())
      return sdk::inform("stopped; the message was dropped");
    next["messages"].push_back({{"role", "assistant"}, {"content", reply.text}});
    request_ = std::move(next);
    used_tokens_ = prompt.tokens.size() + reply.tokens.size();
    last_speed_ = describe_speed(reply, prompt.tokens.size());
  }

  chat::Prompt render(const Json& request) {
    chat::Conversation conversation = chat::Conversation::from_json(request);
    set_template_variables(invocation_, conversation);
    chat::Prompt prompt = chat::whole_prompt(model_.parts().vocabulary, conversation);
    for (const std::string& name : prompt.unread) {
      if (unread_.insert(name).second) warn_of_unread(invocation_, name);
    }
    return prompt;
  }

  // Throws unless the template takes the conversation with a next message.
  size_t try_out(Json request) {
    request["messages"].push_back({{"role", "user"}, {"content", ""}});
    return render(request).tokens.size();
  }

  void set_system(const std::string& text) {
    require_utf8("the system message", text);
    Json next = request_;
    if (!has_system()) next["messages"].insert(next["messages"].begin(), Json::object({{"role", "system"}}));
    next["messages"][0]["content"] = text;
    used_tokens_ = try_out(next);
    request_ = std::move(next);
  }

  void load(const std::string& path) {
    if (path == "-") fail(Status::kBadArgument, kNeedsStdin);
    Json content = read_request(path);
    Json next = content.is_array() ? Json::object({{"messages", content}}) : content;
    sdk::with_subject(path, [&] {
      if (!next.contains("messages") || !next["messages"].is_array())
        fail(Status::kMalformed, "expected an object with the array \"messages\"");
      next.erase("add_generation_prompt");
      used_tokens_ = try_out(next);
    });
    request_ = std::move(next);
    saved_.adopt(path, std::move(content));
    sdk::inform("loaded ", messages().size(), " messages");
  }

  void log_backend() {
    const core::Program& program = model_.parts().engine().program();
    sdk::inform("backend: ", program.backend_id(), " (", program.device_description(), ")");
  }

  Json& messages() { return request_["messages"]; }
  bool has_system() { return !messages().empty() && messages()[0]["role"] == "system"; }

  const Invocation& invocation_;
  GenerateOptions options_;
  Model model_;
  Json request_ = {{"messages", Json::array()}};
  SavedChat saved_;
  std::set<std::string> unread_;  // Already warned of.
  std::vector<Token> computed_;   // The last prompt and its reply.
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
