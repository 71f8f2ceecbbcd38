#include "libs/diagnose/gates.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "aprhost/sdk/log.hpp"
#include "libs/diagnose/activations.hpp"
#include "libs/diagnose/backend_check.hpp"
#include "libs/diagnose/diff.hpp"
#include "libs/diagnose/ollama.hpp"
#include "libs/diagnose/recording.hpp"
#include "libs/diagnose/row_order.hpp"
#include "libs/diagnose/tokenizer_checks.hpp"
#include "libs/tokenizer/definition.hpp"
#include "libs/tokenizer/export.hpp"

namespace aprhost::diagnose {
namespace {

using sdk::concat;
using sdk::Status;

constexpr size_t kSampleTokens = 24;
constexpr const char* kSum = "What is 2+2?";

Gate integrity_gate(Examination& e) {
  std::vector<std::string> passed;
  std::vector<std::string> failures;
  for (const convert::Check& check :
       convert::validate(e.registry, e.specimen.file(), std::nullopt, true, e.options.progress)) {
    if (check.outcome == Outcome::kPassed) passed.push_back(check.name);
    if (check.outcome == Outcome::kFailed) failures.push_back(check.detail);
  }
  return judged(failures.empty(),
                failures.empty() ? concat("sound: ", sdk::join(passed)) : sdk::join(failures, "; "));
}

Gate load_gate(Examination& e) {
  if (!e.specimen.network) return judged(false, e.specimen.network_problem);
  e.program = e.specimen.compile(e.options.backend);
  e.device_kind = device_kind(e.registry, *e.program, e.options.backend);
  return judged(true, concat("on ", e.program->backend_id(), " (", e.program->device_description(), ')'));
}

Gate tokenizer_gate(Examination& e) {
  if (!e.specimen.vocabulary) return judged(false, e.specimen.vocabulary_problem);
  const sdk::Container& container = e.specimen.file().container;
  const std::string checked = check_tokenizer(*e.specimen.vocabulary);
  if (tokenizer::has_stale_entry(container)) {
    return judged(false, "the tokenizer, EOS or chat template has changed since the file was written");
  }
  const size_t probes = e.specimen.vocabulary->probe_count;
  return judged(
      true, concat(checked, probes != 0 ? concat("; the file's ", probes, " probes give their ids") : ""));
}

Gate stop_token_gate(Examination& e) {
  const tokenizer::Vocabulary& vocabulary = *e.specimen.vocabulary;
  const std::optional<FinishedTurn> turn = FinishedTurn::of(vocabulary);
  if (!turn) return skipped("no chat template shows which token ends a reply");
  const auto name = [&](core::Token token) { return describe_tokens(vocabulary.tokenizer, {token}); };
  const auto wrong = [&](const char* who, core::Token token) {
    return judged(
        false, concat("wrong EOS: ", who, " reply with ", name(token), ", but the tokens that stop one are ",
                      describe_tokens(vocabulary.tokenizer, vocabulary.stop_tokens)));
  };
  const auto stop = std::ranges::find_first_of(turn->closing, vocabulary.stop_tokens);
  // A template that writes `eos_token` agrees with any EOS, so only the model can tell.
  const std::optional<core::Token> end =
      e.program ? unheeded_end(*e.program, e.specimen, *turn) : std::nullopt;
  if (end && (stop != turn->closing.end() || *end != turn->closing[0]))
    return wrong("the model ends its", *end);
  if (stop != turn->closing.end()) {
    // A fine-tune can keep the EOS id of another vocabulary beside its own.
    const auto stray = std::ranges::find_if(vocabulary.stop_tokens, [&](core::Token token) {
      const std::string_view piece = vocabulary.tokenizer.piece(token);
      return token != *stop && vocabulary.definition->description.flags[token] == APRH_TOKEN_LEARNED &&
             piece.find_first_of("<[") != 0;
    });
    if (stray != vocabulary.stop_tokens.end())
      return judged(false,
                    concat("wrong EOS: every reply stops at ", name(*stray), ", which is ordinary text"));
    return judged(true, concat("the template ends a reply with ", name(*stop), ", which stops it"));
  }
  if (std::string why = e.program ? why_no_chat(*e.program, e.specimen) : ""; !why.empty())
    return skipped(std::move(why));
  return wrong("the template ends a", turn->closing[0]);
}

Gate activations_gate(Examination& e) {
  const Activations activations =
      Activations::measure(*e.program, e.specimen.sample_tokens(kSampleTokens), 1);
  const std::string anomaly = activations.first_anomaly();
  return judged(anomaly.empty(), anomaly.empty()
                                     ? concat(activations.nodes.size(), " nodes are finite and in scale")
                                     : anomaly);
}

Gate reference_gate(Examination& e) {
  if (e.program->backend_id() == kReference) return skipped("the model runs on reference itself");
  const BackendCheck check =
      check_backend(e.registry, *e.program, e.options.backend, e.specimen.sample_tokens(kSampleTokens));
  if (!check.model_is_finite)
    return skipped("the logits are not finite on reference either, so the fault is the model's");
  const double kl = check.divergence.kl.value();
  return judged(check.fault.empty(),
                concat(check.fault.empty() ? "within rounding of reference" : check.fault, "; KL divergence ",
                       brief(kl)),
                kl);
}

Gate perplexity_gate(Examination& e) {
  const double perplexity = sample_perplexity(*e.program, e.specimen);
  const double most = e.options.most_perplexity;
  if (const auto better = perplexity_if_reordered(e.specimen, e.options.backend, perplexity, e.program)) {
    return judged(false,
                  concat("the Q/K rows are permuted: it is ", brief(perplexity), " on plain English, and ",
                         brief(*better), " with them in another order"),
                  perplexity, most);
  }
  return judged(
      perplexity <= most,
      concat(brief(perplexity), " on plain English; at most ", brief(most),
             perplexity <= most ? "" : ". 'aprhost diff' with the model's source can name the cause"),
      perplexity, most);
}

Gate golden_gate(Examination& e) {
  constexpr uint32_t kLeastTokens = 12;  // Enough for garbage after a lucky first word to show.
  constexpr uint32_t kMostTokens = 512;
  const Question questions[] = {{kSum, {"4", "four"}, kLeastTokens, kMostTokens},
                                {"Hello there, how are you doing today my friend?",
                                 {"Hello", "Hi", "hey", "well", "great", "good", "fine", "thanks", "thank"},
                                 kLeastTokens,
                                 kMostTokens},
                                {"What is the capital of France?", {"Paris"}, kLeastTokens, kMostTokens}};
  if (std::string why = why_no_chat(*e.program, e.specimen); !why.empty()) return skipped(std::move(why));
  size_t tie_count = 0;
  for (const Question& question : questions) {
    const Answer answer = ask(e.program, e.specimen, question);
    const std::string exchange = concat(quote(question.text), " gives ", quote(answer.text));
    sdk::debug(exchange);
    if (!answer.fault.empty()) return judged(false, concat(exchange, ": ", answer.fault));
    tie_count += answer.turns_a_tie ? 1 : 0;
  }
  return judged(
      true,
      concat(std::size(questions), " questions are answered rightly",
             tie_count != 0 ? concat(", ", tie_count, " of them on the other side of a near tie") : ""));
}

Gate format_parity_gate(Examination& e) {
  if (!e.options.other_format) return skipped("no --safetensors-path was given to compare with");
  const Specimen& other = *e.options.other_format;
  const Diff diff = Diff::of(other, e.specimen, e.options.progress);
  const auto cause = std::ranges::find_if(diff.findings, [](const Finding& finding) {
    return !finding.cause.empty() || finding.area == "tensor" || finding.area == "load";
  });
  const auto describe = [](const Finding& finding) {
    return concat("with the other file as A, ", finding.place, finding.place.empty() ? "" : ": ",
                  finding.detail);
  };
  if (cause != diff.findings.end()) return judged(false, describe(*cause));

  const Tokens prompt = e.specimen.prompt(kSum);
  if (prompt != other.prompt(kSum)) return judged(false, "the two files make other tokens of one question");
  require_room(e.specimen, prompt.size());
  const std::vector<float> ours = last_logits(*e.program, prompt);
  const std::vector<float> theirs = last_logits(*other.compile(e.options.backend), prompt);
  const size_t our_best = best_token(ours);
  const size_t their_best = best_token(theirs);
  const auto name = [&](size_t token) {
    return describe_tokens(e.specimen.vocabulary->tokenizer, {static_cast<core::Token>(token)});
  };
  if (std::isnan(log_partition(ours) + log_partition(theirs))) return judged(false, "a logit is not finite");
  if (our_best == their_best) return judged(true, concat("both files choose ", name(our_best)));
  const bool is_tie = diff.verdict() == "rounding" && our_best < theirs.size() &&
                      theirs[their_best] - theirs[our_best] < kNearTie;
  return judged(is_tie, concat("this file chooses ", name(our_best), " and the other ", name(their_best),
                               is_tie ? ", a near tie that rounding can turn" : "",
                               diff.findings.empty() ? "" : concat("; ", describe(diff.findings[0]))));
}

struct Listing {
  const char* name;
  Gate (*run)(Examination&);
  bool needs_program;
  bool needs_vocabulary;
};

// Causes come before their symptoms.
constexpr Listing kGates[] = {
    {"integrity", integrity_gate, false, false},       {"load", load_gate, false, false},
    {"tokenizer", tokenizer_gate, false, false},       {"stop_token", stop_token_gate, false, true},
    {"reference_parity", reference_gate, true, false}, {"activations", activations_gate, true, false},
    {"format_parity", format_parity_gate, true, true}, {"perplexity", perplexity_gate, true, true},
    {"golden_output", golden_gate, true, true},        {"throughput", throughput_gate, true, true},
    {"ollama_parity", ollama_gate, true, true},        {"gpu_speedup", gpu_speedup_gate, true, true},
    {"regression", regression_gate, true, true},
};

Gate run_gate(const Listing& listing, Examination& e) {
  if (e.options.skipped.contains(listing.name)) return skipped("as asked");
  if (listing.needs_program && !e.program) return skipped("the model does not load");
  if (listing.needs_vocabulary && !e.specimen.vocabulary) return skipped("the tokenizer does not load");
  sdk::inform("gate: ", listing.name);
  try {
    return listing.run(e);
  } catch (const NoRoom& no_room) {
    return skipped(no_room.reason);
  } catch (const sdk::Error& error) {
    // Only the choice of a backend comes from the user. Every other argument, such as a conversation that
    // the template refuses, is ours or the model's.
    const bool is_users = listing.run == load_gate && error.status() == Status::kBadArgument;
    if (is_users || error.status() == Status::kBackendUnavailable) throw;
    return judged(false, error.what());
  }
}

}  // namespace

std::vector<Gate> run_gates(const core::Registry& registry, core::ModelFile file,
                            const GateOptions& options) {
  // A mistake in the address shows before the other gates have taken their time.
  if (!options.skipped.contains("ollama_parity")) const Ollama checked(options.ollama_host);
  Examination examination{registry, options, Specimen::load(registry, std::move(file), options.load)};
  std::vector<Gate> gates;
  for (const Listing& listing : kGates) {
    const auto start = std::chrono::steady_clock::now();
    Gate& gate = gates.emplace_back(run_gate(listing, examination));
    gate.name = listing.name;
    gate.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  return gates;
}

}  // namespace aprhost::diagnose
