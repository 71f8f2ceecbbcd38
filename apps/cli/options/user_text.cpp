#include "apps/cli/options/user_text.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "apps/cli/command_line.hpp"
#include "apps/cli/input_file.hpp"
#include "apps/cli/io.hpp"
#include "aprhost/sdk/log.hpp"

namespace aprhost::app {
namespace {

// A socket, which sshd, systemd and Node.js leave open, counts only if the text can come from nowhere else.
bool takes_stdin(const Invocation& invocation, bool has_other_text) {
  struct stat status {};
  if (invocation.has("no-stdin") || was_stdin_read() || ::fstat(STDIN_FILENO, &status) != 0) return false;
  if (!S_ISSOCK(status.st_mode)) return S_ISFIFO(status.st_mode) || S_ISREG(status.st_mode);
  if (char byte = 0; has_other_text && ::recv(STDIN_FILENO, &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0)
    sdk::warn("standard input is a socket, so its text is not added to the prompt; '-f -' adds it");
  return !has_other_text;
}

}  // namespace

Options stdin_options() { return {{"no-stdin", "", "do not read a pipe or a file on standard input"}}; }

std::optional<std::string> read_user_text(const Invocation& invocation,
                                          const std::optional<std::string>& written, LineEnds line_ends) {
  if (invocation.has("file")) refuse_options(invocation, {{"input"}}, "is another name of --file; give one");
  if (written) require_utf8("--prompt", *written);
  std::optional<std::string> text = written;
  const auto add = [&](std::string part) {
    if (line_ends == LineEnds::kLineFeeds) part = with_line_feeds(std::move(part));
    if (!text || text->empty()) {
      text = std::move(part);
    } else {
      text->append("\n").append(part);
    }
  };
  for (const std::string& path : invocation.texts(invocation.has("input") ? "input" : "file"))
    add(read_text(path));
  if (takes_stdin(invocation, text.has_value())) {
    std::string piped =
        read_input("-", {.advice = text ? ", which goes after the prompt; --no-stdin leaves it out" : ""});
    // `echo | COMMAND` is a way to give no input.
    if (text ? piped.find_first_not_of("\r\n") != std::string::npos : !piped.empty()) add(std::move(piped));
  }
  return text;
}

}  // namespace aprhost::app
