// A model that is ready to answer. The C++ and the C interface each hold one.
#pragma once

#include <atomic>
#include <memory>

#include "aprhost/aprhost.hpp"
#include "libs/runtime/runner.hpp"

namespace aprhost::api {

// Also silences the log, unless the program has set its own.
std::unique_ptr<const core::Registry> find_plugins(const std::vector<std::string>& added_folders);

// Thread-safe.
class LoadedModel {
 public:
  // `options` are complete.
  LoadedModel(const std::string& name, const LoadOptions& options);

  runtime::Runner& runner() { return runner_; }
  const runtime::Model& model() const { return runner_.model(); }
  const core::Tokenizer& tokenizer() const { return model().vocabulary().tokenizer; }

  // As Runner::prepare, with advice in the library's words.
  runtime::Plan prepare(runtime::Request request) const;
  std::vector<Token> tokenize(std::string_view text, bool parse_special) const;

  // A signal handler may not take the runner's locks, so each request watches this count.
  void cancel_all() noexcept { ++cancel_count_; }
  uint64_t cancel_count() const { return cancel_count_; }

 private:
  const std::unique_ptr<const core::Registry> registry_;
  runtime::Runner runner_;
  std::atomic<uint64_t> cancel_count_ = 0;
};

}  // namespace aprhost::api

class aprhost::Model::Parts : public api::LoadedModel {
 public:
  using LoadedModel::LoadedModel;
};
