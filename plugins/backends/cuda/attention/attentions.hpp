// The launches of attention, and of what is done to each head before it.
#pragma once

#include "plugins/backends/cuda/context.hpp"
#include "plugins/backends/cuda/kernels/attention/attention.hpp"

namespace aprhost::cuda {

// What is to be done to each head of a value, in this order.
struct Preparation {
  uint32_t head_size = 0;
  const Node* norm = nullptr;
  ValueId angles = kNoValue;
  const Cache* cache = nullptr;
};

// Holds the caches, and the scratch that all such nodes of a graph share.
class Attentions {
 public:
  // Borrows the context.
  Attentions(Context& context, const CacheFormats& formats);

  // For a stage of kStore or kAttend.
  void add(const Stage& stage);
  // For a norm of each head, or a rope, outside attention.
  void add_heads(ValueId value, const Preparation& preparation, const Finish& finish);

  // Whether the product that makes the value also readies it for attention.
  bool is_prepared_by_product(ValueId value) const { return prepared_.contains(value); }
  // How that product has to finish it.
  Finish finish_for(ValueId value);

 private:
  void allocate_caches(const CacheFormats& formats);
  std::vector<std::pair<ValueId, Preparation>> preparations_of(const Stage& stage) const;
  void hand_preparations_to_products();
  Finish finish_for(ValueId value, const Preparation& preparation);
  HeadSource source_of(ValueId value, const Preparation& preparation);
  bool has_raw_queries(const Stage& stage) const;
  float* queries_of(const Stage& stage);
  void add_preparations(const Stage* store, const Stage& attend);
  void add_attention(const Stage& stage);

  Context& context_;
  std::map<size_t, float*> queries_;  // By width.
  std::map<const Node*, size_t> first_caches_;
  std::map<ValueId, Preparation> prepared_;  // By their products.
  std::array<HeadSource, 3> sources_ = {};   // Of the last preparations, as its attention would take them.
  AttentionLimits limits_;
  Partial* partials_ = nullptr;
  uint32_t* arrivals_ = nullptr;
};

}  // namespace aprhost::cuda
