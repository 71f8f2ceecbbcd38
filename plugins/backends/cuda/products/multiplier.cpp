#include "plugins/backends/cuda/products/multiplier.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <deque>
#include <optional>

#include "aprhost/sdk/precision.hpp"
#include "aprhost/sdk/text.hpp"
#include "plugins/backends/cuda/devices.hpp"
#include "plugins/backends/cuda/products/library_products.hpp"
#include "plugins/backends/cuda/products/race.hpp"

namespace aprhost::cuda {
namespace {

// The kernels of prompts take no fewer rows.
constexpr uint32_t kLeastPromptRows = 3;
// Up to this many, the generation kernel usually wins.
constexpr uint32_t kUsualGenerationRows = 4;
// With fewer rows, decoding the weights for the library takes longer than our whole product.
constexpr uint32_t kLeastLibraryRows = 256;
// The host gives more than these rows only if it has memory to spare, which the library's scratch needs. With
// more, the library usually wins.
constexpr uint32_t kUsualMostRows = 512;
// A smaller product takes little longer than its launch, whichever way it goes.
constexpr size_t kLeastTimedWeights = 1 << 19;

enum class LibraryUse { kNever, kWhereFaster, kAlways };

LibraryUse library_use() {
  const char* given = std::getenv("APRHOST_CUBLAS");
  const std::string_view setting = given != nullptr ? given : "";
  if (setting.empty()) return LibraryUse::kWhereFaster;
  if (setting == "0") return LibraryUse::kNever;
  if (setting == "1") return LibraryUse::kAlways;
  sdk::fail(sdk::Status::kBackendUnavailable, "APRHOST_CUBLAS is '", sdk::printable(setting),
            "'; expected 0 or 1");
}

struct Method {
  enum Kind { kGeneration, kPrompt, kPrecisePrompt, kLibrary };

  std::string name() const {
    return kind == kLibrary ? sdk::concat("cuBLASLt/", rank) : kind == kGeneration ? "generation" : "prefill";
  }

  Kind kind;
  uint32_t rank = 0;  // Of the library's algorithm.
};

// Float weights in a model that amplifies errors get more than f16's bits. Only the generation kernel keeps
// all the bits of F32.
Method::Kind own_kind_for(const Product& product, bool amplifies_errors) {
  const std::span matrices(product.matrices, product.segment_count);
  if (!amplifies_errors || std::ranges::none_of(matrices, is_float, &Matrix::form)) return Method::kPrompt;
  return std::ranges::count(matrices, Form::kF32, &Matrix::form) != 0 ? Method::kGeneration
                                                                      : Method::kPrecisePrompt;
}

std::string shape_of(const Product& product) {
  std::string shape = sdk::concat(product.input.width, " inputs");
  for (uint32_t i = 0; i < product.segment_count; ++i) {
    const Finish& finish = product.finishes[i];
    shape += sdk::concat(", ", finish.distance == 0 ? "2 x " : "", finish.width, " outputs of form ",
                         static_cast<int>(product.matrices[i].form));
  }
  return shape;
}

bool is_worth_timing(const Product& product) {
  return size_t{tile_count_of(product)} * kTileColumns * product.input.width >= kLeastTimedWeights;
}

// Batches share a choice if their rows round up to the same number of two bits: 4, 6, 8, 12, 16 and so on.
uint32_t row_class_of(uint32_t row_count) {
  const uint32_t unit = std::max(std::bit_floor(row_count - 1) / 2, 2U);
  return parts(row_count, unit) * unit;
}

// The products of one shape.
struct ProductFamily {
  std::string shape;
  Method::Kind own_kind;
  std::vector<const Product*> members;
  std::map<uint32_t, Method> methods;  // By the class of rows, once it has come.
};

// A product in its place in the pipeline.
struct ProductSite {
  ProductFamily* family;
  Product product;
  ProductSite* reader = nullptr;  // The next product, if this one can round its results for that.
  bool has_other_readers = true;
  bool is_reader = false;
  bool is_rounded = false;  // In this step.
};

}  // namespace

class Multiplier::Products {
 public:
  explicit Products(Context& context) : amplifies_errors_(sdk::amplifies_errors(context.graph)) {
    const uint32_t max_rows = context.limits.max_rows;
    if (context.limits.reproducible || max_rows < kLeastPromptRows) return;
    has_prompts_ = true;
    uint32_t deepest = 0;
    for (const Node& node : context.graph.nodes) {
      if (node.op == Op::kMatmul) deepest = std::max(deepest, context.graph.input_width(node, 0));
    }
    const auto bytes_for = amplifies_errors_ ? precise_prompt_scratch_bytes : prompt_scratch_bytes;
    scratch_ = context.memory.allocate<std::byte>(bytes_for(max_rows, deepest));
    if (const Stream* stream = context.memory.stream()) device_ = identity_of(stream->device());
    const uint32_t too_few = use_ == LibraryUse::kAlways ? kGenerationRows : kUsualMostRows;
    if (use_ != LibraryUse::kNever && deepest != 0 && max_rows > too_few) library_.emplace(context);
  }

  ProductSite& add(const Product& product) {
    const auto [entry, is_new] = families_.try_emplace(shape_of(product));
    ProductFamily& family = entry->second;
    if (is_new)
      family = {entry->first, has_prompts_ ? own_kind_for(product, amplifies_errors_) : Method::kGeneration};
    ProductSite& site = sites_.emplace_back(ProductSite{&family, product});
    family.members.push_back(&site.product);
    return site;
  }

  // Says that the last product reads the results of the one before it.
  void link_last(bool has_other_readers) {
    ProductSite& writer = sites_[sites_.size() - 2];
    if (!library_ || !library_->hands_over(writer.product)) return;
    writer.reader = &sites_.back();
    writer.has_other_readers = has_other_readers;
    sites_.back().is_reader = true;
  }

  void multiply(Queue& queue, ProductSite& site, const Product& product) {
    const Method method = method_for(queue, site, product);
    Handover handover = {.is_rounded = site.is_rounded};
    if (site.reader != nullptr) {
      // Until the reader's method is known it rounds for itself, which gives the same bits.
      const auto& methods = site.reader->family->methods;
      const auto known = methods.find(row_class_of(product.row_count));
      site.reader->is_rounded =
          method.kind == Method::kLibrary && known != methods.end() && known->second.kind == Method::kLibrary;
      if (site.reader->is_rounded) handover.next = &site.reader->product.input;
      handover.keeps_results = site.has_other_readers || queue.is_observed;
    }
    run(queue, method, product, handover);
  }

 private:
  void run(Queue& queue, Method method, const Product& product, const Handover& handover) {
    switch (method.kind) {
      case Method::kGeneration: return generation_product(queue, product);
      case Method::kPrompt: return prompt_product(queue, product, scratch_);
      case Method::kPrecisePrompt: return precise_prompt_product(queue, product, scratch_);
      case Method::kLibrary: return library_->multiply(queue, product, method.rank, handover);
    }
  }

  Method method_for(Queue& queue, const ProductSite& site, const Product& product) {
    ProductFamily& family = *site.family;
    if (product.row_count < kLeastPromptRows || family.own_kind == Method::kGeneration)
      return {Method::kGeneration};
    const uint32_t rows = row_class_of(product.row_count);
    if (const auto known = family.methods.find(rows); known != family.methods.end()) return known->second;
    const std::vector<Method> methods = candidates(family, rows);
    const bool is_timed = methods.size() > 1 && is_worth_timing(product);
    return family.methods[rows] = methods[is_timed ? fastest(queue, site, product, methods) : 0];
  }

  // The first is the one that usually wins.
  std::vector<Method> candidates(const ProductFamily& family, uint32_t rows) {
    const Method own = {family.own_kind};
    const Method generation = {Method::kGeneration};
    if (rows <= kUsualGenerationRows) return {generation, own};
    if (rows <= kGenerationRows) return {own, generation};
    if (!library_ || own.kind != Method::kPrompt) return {own};
    if (use_ == LibraryUse::kAlways) {
      if (library_->library() == nullptr)
        sdk::fail(sdk::Status::kBackendUnavailable, "APRHOST_CUBLAS is 1, but ", library_->absence());
      return {{Method::kLibrary}};
    }
    if (rows < kLeastLibraryRows || library_->library() == nullptr) return {own};
    std::vector<Method> methods;
    for (uint32_t rank = 0; rank < Cublas::kRanks; ++rank) methods.push_back({Method::kLibrary, rank});
    methods.insert(rows > kUsualMostRows ? methods.end() : methods.begin(), own);
    return methods;
  }

  // It leaves wrong results, which the caller replaces.
  size_t fastest(Queue& queue, const ProductSite& site, const Product& product,
                 std::span<const Method> methods) {
    const ProductFamily& family = *site.family;
    // The library is timed as if its neighbours took it too.
    const Handover handover = {site.is_reader, site.reader != nullptr ? &site.reader->product.input : nullptr,
                               site.has_other_readers};
    std::vector<Racer> racers;
    for (const Method method : methods) {
      racers.push_back({method.name(), [&, method](Queue& raced, uint32_t turn) {
                          Product other = product;
                          std::ranges::copy(family.members[turn % family.members.size()]->matrices,
                                            other.matrices);
                          run(raced, method, other, handover);
                        }});
    }
    const bool has_library = std::ranges::count(methods, Method::kLibrary, &Method::kind) != 0;
    // So that zeros, which a card multiplies faster, are not what the library is timed on.
    if (has_library) library_->round(queue, product);
    return race(queue,
                has_library ? sdk::concat(device_, ", cuBLASLt ", library_->library()->version()) : device_,
                sdk::concat("up to ", row_class_of(product.row_count), " rows of ", family.shape), racers);
  }

  const LibraryUse use_ = library_use();
  bool amplifies_errors_;
  bool has_prompts_ = false;  // Otherwise every product takes the generation kernel.
  std::byte* scratch_ = nullptr;
  std::string device_;
  std::optional<LibraryProducts> library_;
  std::map<std::string, ProductFamily> families_;
  std::deque<ProductSite> sites_;
};

Multiplier::Multiplier(Context& context)
    : plan_(context.plan), products_(std::make_shared<Products>(context)) {}

Multiplier::Launch Multiplier::launch_for(const Product& product, const Stage& stage) {
  ProductSite& site = products_->add(product);
  const ValueId x = stage.inputs[0];
  // The last stage may take other rows than the one before it.
  if (last_stage_ != nullptr && last_stage_ + 1 == &stage && &stage != &plan_.stages.back() &&
      last_stage_->outputs == std::vector{x}) {
    size_t reads = 0;
    for (const Stage& other : plan_.stages) reads += std::ranges::count(other.inputs, x);
    products_->link_last(reads > 1 || stage.projections.size() > product.segment_count);
  }
  last_stage_ = &stage;
  return [products = products_, &site](Queue& queue, const Product& bound) {
    products->multiply(queue, site, bound);
  };
}

}  // namespace aprhost::cuda
