#include "apps/chat/session.hpp"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <set>

#include "apps/chat/input.hpp"
#include "apps/compute.hpp"
#include "apps/generation.hpp"
#include "apps/io.hpp"
#include "apps/prompt.hpp"
#include "apps/reply.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::app {
namespace {

namespace fs = std::filesystem;
using sdk::fail;
using sdk::Json;
using sdk::Status;

constexpr std::string_view kHelp = R"(/system [TEXT]   set the system message, or show it
/clear           forget the turns so far; the system message stays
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
      : invocation_(invocation), options_(generate_options(invocation)), model_(load_model(invocation)) {
    if (model_.parts().vocabulary.chat_templates.empty()) {
      fail(Status::kBadArgument, model_.parts().file.path,
           ": this model has no chat template, so it cannot chat; 'run -p TEXT' has it continue a text");
    }
    if (const auto path = invocation.text("messages")) load(*path);
    if (const auto text = read_system_message(invocation)) set_system(*text);
    model_.parts().engine();
  }

  // False to leave.
  bool take(const std::string& turn) {
    require_utf8("the message", turn);
    if (!turn.starts_with('/') || turn.starts_with("//")) {
      if (!trimmed(turn).empty()) answer(turn.substr(turn.starts_with('/')));
      return true;
    }
    const size_t end = std::min(turn.find_first_of(" \t\n"), turn.size());
    const std::string command = sdk::lower_case(turn.substr(0, end));
    const std::string argument = trimmed(turn.substr(end));
    if (command == "/exit" || command == "/quit" || command == "/bye") return false;
    obey(command, argument);
    return true;
  }

 private:
  void obey(const std::string& command, const std::string& argument) {
    if (command == "/system") {
      if (!argument.empty()) set_system(argument);
      sdk::inform("system message: ",
                  has_system() ? messages()[0]["content"].dump() : "the template's own, if any");
    } else if (command == "/clear") {
      messages().erase(messages().begin() + has_system(), messages().end());
      used_tokens_ = 0;
      sdk::inform("the conversation starts anew");
    } else if (command == "/save") {
      save(file_name(argument));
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

  void answer(const std::string& text) {
    Json next = request_;
    next["messages"].push_back({{"role", "user"}, {"content", text}});
    const chat::Prompt prompt = render(next);
    if (const uint32_t context = model_.parts().context_tokens; prompt.tokens.size() >= context) {
      fail(Status::kInferenceFailed, "the context is full: with this message the conversation has ",
           prompt.tokens.size(), " tokens, and there is room for ", context,
           ". The message was not sent. /clear starts anew; or /save, and start again with --messages and a "
           "larger --context");
    }
    const Reply reply = generate_reply(model_, prompt.tokens, options_, print_reply_text);
    print("\n");
    ++options_.seed;  // Else the same question after /clear would always get the same answer.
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
    chat::Prompt prompt = chat::chat_prompt(model_.parts().vocabulary, conversation);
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
    if (path == "-") fail(Status::kBadArgument, "a chat reads its turns from standard input, so give a file");
    Json next = read_json(path);
    if (next.is_array()) next = Json::object({{"messages", std::move(next)}});
    sdk::with_subject(path, [&] {
      if (!next.contains("messages") || !next["messages"].is_array())
        fail(Status::kMalformed, "expected an object with the array \"messages\"");
      next.erase("add_generation_prompt");
      used_tokens_ = try_out(next);
    });
    request_ = std::move(next);
    std::error_code is_no_file;
    own_file_ = fs::weakly_canonical(path, is_no_file);
    sdk::inform("loaded ", messages().size(), " messages");
  }

  // Replaces only the file that this conversation came from or last went to.
  void save(const std::string& path) {
    std::error_code error;
    const fs::path target = fs::weakly_canonical(fs::absolute(path), error);
    if (target != own_file_ && fs::exists(target, error))
      fail(Status::kCheckFailed, path, " exists; give another name");
    const fs::path draft = sdk::concat(target.string(), ".partial");
    const bool is_written = static_cast<bool>(std::ofstream(draft) << request_.dump(2) << '\n' << std::flush);
    error.assign(is_written ? 0 : errno, std::generic_category());
    if (!error) fs::rename(draft, target, error);
    if (error) {
      std::remove(draft.c_str());
      fail(Status::kIoError, "cannot write ", path, ": ", error.message());
    }
    own_file_ = target;
    sdk::inform("saved ", messages().size(), " messages to ", path);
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
  fs::path own_file_;
  std::set<std::string> unread_;  // Already warned of.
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
      if (!session.take(*turn)) break;
    } catch (const sdk::Error& error) {
      if (!input.is_terminal()) throw;
      sdk::inform("error: ", error.what());
    }
    if (!input.is_terminal()) end_if_interrupted();
  }
  return Status::kOk;
}

}  // namespace aprhost::app
