#include <chrono>

#include "apps/cli/input_lines.hpp"
#include "apps/cli/io.hpp"
#include "apps/cli/options/compute.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "apps/cli/options/prompt.hpp"
#include "apps/cli/options/user_text.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/model/facts.hpp"
#include "libs/tokenizer/loss.hpp"

namespace aprhost::app {
namespace {

using Clock = std::chrono::steady_clock;
using sdk::Json;
using sdk::Status;

double milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

void check_tokenize_flags(const Invocation& invocation) {
  const bool text = invocation.has("prompt") || invocation.has("file");
  if (int{text} + int{invocation.has("jsonl")} + int{invocation.has("messages")} > 1) {
    sdk::fail(Status::kBadArgument, "give one of -p or -f, --jsonl and --messages");
  }
  const auto exclude = [&](std::string_view option, std::initializer_list<std::string_view> others) {
    for (const std::string_view other : others) {
      if (invocation.has(option) && invocation.has(other)) {
        sdk::fail(Status::kBadArgument, "--", option, " does not go with --", other);
      }
    }
  };
  exclude("decode", {"messages", "add-special", "no-parse-special"});
  exclude("messages", {"add-special", "no-parse-special"});
  for (const std::string_view option : {"no-think", "template-var"}) {
    if (invocation.has(option) && !invocation.has("messages"))
      sdk::fail(Status::kBadArgument, "--", option, " needs --messages");
  }
}

// Turns each input into one line of output.
class Coder {
 public:
  Coder(const Invocation& invocation, const core::Tokenizer& tokenizer, uint64_t id_count)
      : tokenizer_(tokenizer),
        id_count_(id_count),
        add_special_(invocation.has("add-special")),
        origin_(invocation.has("no-parse-special") ? core::Origin::kAssistant : core::Origin::kTemplate) {}

  // `place` names the text in a warning, if there are several.
  void encode(std::string_view text, std::string_view place = {}) {
    const core::TextSpan whole{0, text.size(), origin_};
    const Clock::time_point start = Clock::now();
    std::string lost;
    const std::vector<core::Token> tokens = tokenizer_.encode(text, {add_special_, {&whole, 1}, &lost});
    encoding_time_ += Clock::now() - start;
    if (!lost.empty()) sdk::warn(place, place.empty() ? "" : ": ", tokenizer::describe_loss(lost));
    output_ += '[';
    for (const core::Token token : tokens) output_.append(std::to_string(token)).push_back(',');
    if (!tokens.empty()) output_.pop_back();
    output_ += "]\n";
  }

  void encode_json(const Json& text, std::string_view place) {
    if (!text.is_string()) sdk::fail(Status::kMalformed, "expected a JSON string, not ", text.type_name());
    encode(text.get_ref<const std::string&>(), place);
  }

  void decode(const Json& ids) {
    if (!ids.is_array()) sdk::fail(Status::kMalformed, "expected a JSON array of ids, not ", ids.type_name());
    std::vector<core::Token> tokens;
    for (const Json& id : ids) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() >= id_count_) {
        sdk::fail(Status::kBadArgument, id.dump(), " is not an id from 0 to ", id_count_ - 1);
      }
      tokens.push_back(id.get<core::Token>());
    }
    output_.append(Json(tokenizer_.decode(tokens)).dump()).push_back('\n');
  }

  void finish() const {
    sdk::debug("encoding took ", format_fixed(milliseconds(encoding_time_), 3), " ms");
    print(output_);
  }

 private:
  const core::Tokenizer& tokenizer_;
  uint64_t id_count_;
  bool add_special_;
  core::Origin origin_;
  Clock::duration encoding_time_{};
  std::string output_;
};

void code_lines(Coder& coder, const std::string& path, bool decode) {
  InputLines lines(path);
  while (const std::optional<std::string> line = lines.next()) {
    const std::string place = lines.place();
    sdk::with_subject(place, [&] {
      const Json value = sdk::parse_json(*line);
      decode ? coder.decode(value) : coder.encode_json(value, place);
    });
  }
}

// Padding counts: the network can make those ids, and they decode to nothing.
uint64_t count_ids(const core::ModelFile& file, size_t token_count) {
  const tokenizer::NetworkFacts network = model::network_facts(file);
  const sdk::Value* listed = file.container.metadata.find("tokenizer.ggml.tokens");
  return std::max<uint64_t>(
      {token_count, network.embedding_rows.value_or(0), listed != nullptr ? listed->size() : 0});
}

Status tokenize(const Invocation& invocation) {
  check_tokenize_flags(invocation);
  const Clock::time_point start = Clock::now();
  const runtime::Model model = load_model(invocation, Need::kTokenizerOnly);
  const core::Tokenizer& tokenizer = model.vocabulary().tokenizer;
  sdk::debug("loading took ", format_fixed(milliseconds(Clock::now() - start), 3), " ms");

  if (invocation.has("messages")) {
    const chat::Prompt prompt = read_prompt(invocation, model);
    print_json({{"text", prompt.text}, {"tokens", prompt.tokens}});
    return Status::kOk;
  }
  Coder coder(invocation, tokenizer, count_ids(model.file(), tokenizer.size()));
  if (const auto path = invocation.text("jsonl")) {
    code_lines(coder, *path, invocation.has("decode"));
  } else {
    const auto text = read_user_text(invocation, invocation.text("prompt"), LineEnds::kAsTheyAre);
    if (!text)
      sdk::fail(Status::kBadArgument, "give one of -p or -f, --jsonl and --messages, or pipe text in");
    invocation.has("decode") ? coder.decode(sdk::parse_json(*text)) : coder.encode(*text);
  }
  coder.finish();
  return Status::kOk;
}

const Registration kTokenize([] {
  return Command{
      .name = "tokenize",
      .operands = {"MODEL"},
      .summary = "Turn text into token ids, or ids into text; needs no weights",
      .options = Options{{"prompt,p", "TEXT", "the text"},
                         {"file,f", "FILE", "read the text from a file; - is standard input", true},
                         {"jsonl", "FILE", "a JSON string on each line; prints an array of ids for each"},
                         {"decode", "", "the input is JSON arrays of ids; prints a JSON string for each"},
                         {"add-special", "", "add what the model puts around a text, such as BOS"},
                         {"no-parse-special", "", "special tokens written in the text stay text"},
                         {"json", "", "changes nothing: the output is always JSON"}} +
                 stdin_options() + messages_options() + model_options(),
      .examples = {"aprhost tokenize model.gguf -p \"Hello world\"",
                   "aprhost tokenize model.gguf --decode -p \"[19556, 905]\"",
                   "aprhost tokenize model.gguf --messages chat.json"},
      .run = tokenize};
});

}  // namespace
}  // namespace aprhost::app
