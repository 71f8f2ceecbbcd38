// The chain: a codec reads, stages change the container, a codec writes, and the output is read back.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "aprhost/sdk/stage.hpp"
#include "core/model_file.hpp"
#include "libs/convert/pieces.hpp"
#include "libs/convert/target.hpp"

namespace aprhost::convert {

class Draft;
class TokenizerStep;

// What becomes of a tensor whose type the target's usual readers lack.
enum class Fidelity {
  kLossless,  // Its bytes stay.
  kPortable,  // It is decoded to f32.
};

struct StageRequest {
  std::string id;
  std::vector<sdk::StageOption> options;
};

// The stage that stores weights as `type`: "q8_0", "Q4_K_M", "f16".
StageRequest stage_to_type(std::string_view type);

struct Request {
  std::vector<StageRequest> stages;
  std::optional<Fidelity> fidelity;    // By default lossless for a file and portable for a folder.
  std::optional<std::string> dialect;  // For a format that stores more than one.
  std::optional<std::string> manifest_path;
  bool weights_only = false;
  bool replace = false;
};

// Throws kBadArgument if the path does not name what the request would write. It needs no source, so a
// command can ask before it downloads one.
Target choose_target(const core::Registry& registry, const std::string& path, const Request& request);

// The same for a stage that is not installed, and for a type that `stage_to_type` was wrongly given.
void require_known_stages(const core::Registry& registry, const Request& request);

struct Step {
  std::string name;
  std::vector<std::string> notes;  // What it does and what it loses, a line each.
};

class Conversion {
 public:
  // Plans the chain, for which a stage may look at some rows. Writes nothing. Borrows the registry.
  Conversion(const core::Registry& registry, core::ModelFile source, std::string path, Request request);
  ~Conversion();

  const std::vector<Step>& steps() const { return steps_; }
  const Target& target() const { return target_; }
  Fidelity fidelity() const;
  // What will be written.
  const sdk::Container& container() const { return container_; }

  // Returns the output's size. If it throws, the path is as it was.
  uint64_t run(const Progress& progress) const;

 private:
  void plan();
  std::string choose_dialect();
  Draft start_draft();
  void change_dialect(Draft& draft, const std::string& dialect);
  void prepare_for_new_types(Draft& draft, const std::string& final_dialect);
  void apply_stage(Draft& draft, const StageRequest& stage, const std::string& final_dialect);
  void decode_unportable(Draft& draft, const std::string& final_dialect);
  void describe_output(Step& step) const;
  void verify(const std::string& path, const sdk::Container& meant, const Progress& progress) const;

  const core::Registry& registry_;
  core::ModelFile source_;
  std::string path_;
  Request request_;
  Target target_;
  std::unique_ptr<TokenizerStep> tokenizer_;  // Null for weights only.
  bool has_tables_ = true;                    // Whether the dialect can be changed.
  std::vector<Step> steps_;
  sdk::Container staged_;  // As the last stage left it. The output must compute the same.
  sdk::Container container_;
};

// "211 f32, 1 q6_k"
std::string describe_types(std::span<const sdk::Tensor> tensors);

}  // namespace aprhost::convert
