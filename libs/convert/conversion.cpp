#include "libs/convert/conversion.hpp"

#include <algorithm>
#include <filesystem>
#include <map>

#include "aprhost/sdk/text.hpp"
#include "core/stage.hpp"
#include "libs/convert/compare.hpp"
#include "libs/convert/destination.hpp"
#include "libs/convert/dialect_stage.hpp"
#include "libs/convert/finite.hpp"
#include "libs/convert/hashes.hpp"
#include "libs/convert/model_card.hpp"
#include "libs/convert/readers.hpp"
#include "libs/convert/replacing.hpp"
#include "libs/convert/settings_entry.hpp"
#include "libs/convert/tokenizer_step.hpp"
#include "libs/model/dialect.hpp"
#include "libs/model/mend.hpp"

namespace aprhost::convert {
namespace {

namespace fs = std::filesystem;
using sdk::concat;
using sdk::fail;
using sdk::Status;
using sdk::Tensor;

constexpr std::string_view kQuantizeStage = "quantize";

bool has_quantized(const sdk::Container& container) {
  return std::ranges::any_of(container.tensors,
                             [](const Tensor& tensor) { return tensor.type().is_quantized(); });
}

}  // namespace

std::string describe_types(std::span<const Tensor> tensors) {
  std::map<std::string_view, size_t> counts;
  for (const Tensor& tensor : tensors) ++counts[tensor.type().name];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& count : counts) parts.push_back(concat(count.second, ' ', count.first));
  return parts.empty() ? "none" : sdk::join(parts);
}

StageRequest stage_to_type(std::string_view type) {
  const std::string name = sdk::lower_case(type);
  return {name == "f32" || name == "f16" || name == "bf16" ? "cast" : std::string(kQuantizeStage),
          {{"type", name}}};
}

Target choose_target(const core::Registry& registry, const std::string& path, const Request& request) {
  Target target = Target::for_path(registry, path);
  if (target.is_folder() && !request.fidelity && !request.stages.empty() &&
      request.stages.back().id == kQuantizeStage) {
    fail(Status::kBadArgument, path,
         ": this names a Hugging Face folder, which holds no quantized weights; end the name in .gguf, .apr "
         "or "
         ".safetensors. For a folder, --lossless keeps the blocks for aprhost alone, and --portable stores "
         "their "
         "values as f32");
  }
  return target;
}

void require_known_stages(const core::Registry& registry, const Request& request) {
  for (const StageRequest& stage : request.stages) {
    core::stage_dialect(registry, stage.id);
    // Other options may name tensors.
    if (stage.options.size() == 1 && stage.options[0].name == "type" &&
        stage_to_type(stage.options[0].value).id == stage.id)
      core::apply_stage(registry, stage.id, {.dialect = std::string(sdk::kGgufDialect)}, stage.options);
  }
}

Conversion::Conversion(const core::Registry& registry, core::ModelFile source, std::string path,
                       Request request)
    : registry_(registry),
      source_(std::move(source)),
      path_(std::move(path)),
      request_(std::move(request)),
      target_(choose_target(registry, path_, request_)) {
  if (!request_.weights_only)
    tokenizer_ = std::make_unique<TokenizerStep>(registry_, source_, request_.manifest_path);
  sdk::with_subject(source_.path, [&] { plan(); });
}

Conversion::~Conversion() = default;

Fidelity Conversion::fidelity() const {
  return request_.fidelity.value_or(target_.is_folder() ? Fidelity::kPortable : Fidelity::kLossless);
}

void Conversion::plan() {
  if (request_.weights_only && source_.container.tensors.empty())
    fail(Status::kCannotLoad, "there are no weights in it");
  steps_.push_back({"read " + source_.format, {"tensors: " + describe_types(source_.container.tensors)}});
  const std::string dialect = choose_dialect();
  Draft draft = start_draft();
  for (const StageRequest& stage : request_.stages) apply_stage(draft, stage, dialect);
  staged_ = request_.stages.empty() ? source_.container : draft.container();
  if (fidelity() == Fidelity::kPortable) decode_unportable(draft, dialect);
  change_dialect(draft, dialect);

  sdk::Container& container = draft.container();
  // transformers asks which framework's layout the tensors have.
  if (container.dialect == sdk::kHuggingFaceDialect && container.metadata.find("format") == nullptr) {
    container.metadata.append("format", sdk::Value::of_text("pt"));
  }
  Step& last =
      steps_.emplace_back(Step{concat("write ", target_.format(), target_.is_folder() ? " folder" : "")});
  if (has_tables_ && dialect == sdk::kGgufDialect && request_.fidelity != Fidelity::kLossless)
    widen_vectors(container, last.notes);
  if (tokenizer_) {
    tokenizer_->complete(container, /*gguf_keys=*/target_.dialects().front() == sdk::kGgufDialect,
                         last.notes);
  } else {
    TokenizerStep::remove(container);
    last.notes.emplace_back(
        "weights only: loses the tokenizer, the chat template and the way back to the source");
  }
  container_ = draft.seal();
  write_settings_entry(container_);
  describe_output(last);
}

// A model that aprhost cannot run is still copied wherever its own dialect can be stored.
std::string Conversion::choose_dialect() {
  const std::vector<std::string> stored = target_.dialects();
  if (request_.dialect && std::ranges::count(stored, *request_.dialect) == 0) {
    fail(Status::kBadArgument, target_.format(), " stores the dialect ", sdk::join(stored, " or "), ", not '",
         *request_.dialect, "'");
  }
  try {
    if (!source_.container.tensors.empty()) model::Network::read(source_.container);
  } catch (const sdk::Error& error) {
    if (error.status() != Status::kCannotLoad || std::ranges::count(stored, source_.container.dialect) == 0)
      throw;
    has_tables_ = false;
    steps_.back().notes.push_back(concat("aprhost cannot run this model, but can copy it: ", error.what()));
  }
  return request_.dialect.value_or(has_tables_ ? stored.front() : source_.container.dialect);
}

Draft Conversion::start_draft() {
  const sdk::Metadata card = read_card(source_);
  for (const sdk::Metadata::Entry& entry : card)
    steps_.back().notes.push_back(concat(entry.key, ": ", *entry.value.text()));
  sdk::Container container = source_.container;
  if (has_tables_) {
    if (!container.tensors.empty())
      require_finite_weights(container, model::Network::read(container).settings);
    // Other readers do not make the corrections that loading does.
    if (std::vector<std::string> notes = model::mend(container); !notes.empty())
      steps_.push_back({"restate in the usual form", std::move(notes)});
  }
  Draft draft(std::move(container), /*reversible=*/!request_.weights_only);
  for (const sdk::Metadata::Entry& entry : card) draft.container().metadata.set(entry.key, entry.value);
  return draft;
}

void Conversion::change_dialect(Draft& draft, const std::string& dialect) {
  if (draft.container().dialect == dialect) return;
  Step step{concat("dialect ", draft.container().dialect, " to ", dialect)};
  step.notes = draft.change_dialect(dialect, [&](sdk::Container& changed, std::vector<std::string>& notes) {
    if (tokenizer_) tokenizer_->write(changed, notes);
  });
  steps_.push_back(std::move(step));
}

// In Hugging Face's dialect a matrix's layout can depend on whether it is quantized; in GGUF's it cannot.
void Conversion::prepare_for_new_types(Draft& draft, const std::string& final_dialect) {
  if (has_tables_ && (final_dialect == sdk::kGgufDialect || has_quantized(draft.container()))) {
    change_dialect(draft, std::string(sdk::kGgufDialect));
  }
}

void Conversion::apply_stage(Draft& draft, const StageRequest& stage, const std::string& final_dialect) {
  const std::string dialect = core::stage_dialect(registry_, stage.id);
  dialect.empty() ? prepare_for_new_types(draft, final_dialect) : change_dialect(draft, dialect);
  sdk::StageResult result = core::apply_stage(registry_, stage.id, draft.container(), stage.options);
  const bool retyped = describe_types(result.container.tensors) != describe_types(draft.container().tensors);
  if (tokenizer_) tokenizer_->follow(draft.container(), result.container, result.notes);
  // That one checks the values itself, before they are packed.
  if (stage.id != kQuantizeStage) require_finite(stage.id, draft.container(), result.container);
  draft.replace(std::move(result.container), result.notes);
  if (retyped && draft.container().dialect == sdk::kHuggingFaceDialect)
    model::state_weight_type(draft.container());
  if (result.notes.empty()) result.notes.emplace_back("reports no change");
  steps_.push_back({"stage " + stage.id, std::move(result.notes)});
}

void Conversion::decode_unportable(Draft& draft, const std::string& final_dialect) {
  if (unportable_tensors(draft.container(), target_).empty()) return;
  prepare_for_new_types(draft, final_dialect);
  sdk::Container& container = draft.container();
  const sdk::Container chosen{.dialect = container.dialect,
                              .tensors = unportable_tensors(container, target_)};
  sdk::StageResult result = core::apply_stage(registry_, "cast", chosen, {{"type", "f32"}});
  auto decoded = result.container.tensors.begin();
  for (Tensor& tensor : container.tensors) {
    if (!target_.is_portable(tensor.type())) tensor = *decoded++;
  }
  if (const std::vector<Tensor> left = unportable_tensors(container, target_); !left.empty()) {
    fail(Status::kCannotLoad, "these tensors cannot be made portable: ", describe_types(left));
  }
  model::state_weight_type(container);
  result.notes.emplace_back("loses their blocks, which --lossless would keep");
  steps_.push_back({"stage cast", std::move(result.notes)});
}

void Conversion::describe_output(Step& step) const {
  step.notes.push_back("tensors: " + describe_types(container_.tensors));
  const std::vector<std::string> obstacles = find_obstacles(container_, target_, has_tables_);
  std::string readers = concat("for aprhost, ", target_.readers());
  if (request_.weights_only) readers = "for aprhost, and for programs that read only tensors";
  if (!obstacles.empty()) readers = "only aprhost reads all of it right";
  if (!has_tables_) readers = "a copy of a model that aprhost cannot run";
  step.notes.push_back(concat(fidelity() == Fidelity::kPortable ? "portable: " : "lossless: ", readers));
  step.notes.insert(step.notes.end(), obstacles.begin(), obstacles.end());
}

uint64_t Conversion::run(const Progress& progress) const {
  std::optional<Destination> destination;
  sdk::with_subject(path_, [&] {
    require_source_elsewhere(source_.path, path_);
    if (target_.is_folder() && request_.replace) require_only_a_model(registry_, path_, container_);
    destination.emplace(path_, target_.is_folder(), request_.replace);
  });
  // Fresh hashes must not vouch for damaged bytes.
  sdk::with_subject(source_.path, [&] {
    if (!check_hashes(source_.unchecked().container, progress)) check_format_checksums(registry_, source_);
  });

  return sdk::with_subject(path_, [&] {
    HashingReader reader(container_.tensors, progress);
    sdk::Container meant = container_;
    meant.tensors = reader.tensors();
    const auto with_hashes = [&] {
      meant.metadata.set(std::string(kHashesKey), reader.entry());
      return meant.metadata;
    };
    with_hashes();
    target_.write(meant, *destination, with_hashes);
    if (const std::string card = make_card(meant.metadata); target_.is_folder() && !card.empty())
      destination->write(kCardName, 0, card);
    with_hashes();
    verify(destination->draft_path(), meant, progress);
    const uint64_t byte_count = destination->byte_count();
    destination->commit();
    return byte_count;
  });
}

// Opens the output as any later command will.
void Conversion::verify(const std::string& path, const sdk::Container& meant,
                        const Progress& progress) const {
  try {
    const core::ModelFile written = core::ModelFile::open(registry_, path);
    for (const auto compare : {compare_metadata, compare_tensor_tables}) {
      if (const std::vector<std::string> lines = compare(meant, written.container); !lines.empty()) {
        fail(Status::kCheckFailed, lines.front());
      }
    }
    check_hashes(written.unchecked().container, progress);
    if (has_tables_ && !meant.tensors.empty()) {
      const model::Settings before = model::Settings::read(staged_);
      const model::Settings after = model::Network::read(written.container).settings;
      if (!after.computes_as(before)) fail(Status::kCheckFailed, "its settings are not the source's");
    }
    // One that was left by an earlier model will apply to this one.
    const std::string beside = path_ + ".manifest.toml";
    if (tokenizer_)
      tokenizer_->verify(written,
                         !target_.is_folder() && fs::exists(beside) ? std::optional(beside) : std::nullopt);
  } catch (const sdk::Error& error) {
    if (error.status() == Status::kFailed || error.status() == Status::kIoError) throw;
    fail(Status::kCheckFailed, "the output failed its verification and was not kept: ", error.what());
  }
}

}  // namespace aprhost::convert
