#include "plugins/backends/cpu/operations/heads.hpp"

#include <algorithm>

namespace aprhost::cpu {
namespace {

class Store : public Operation {
 public:
  Store(const Stage& stage, Context& context) : context_(context), heads_(stage, context) {
    cache().reserve();
    context.needs.thread_scratch(heads_.scratch_bytes());
  }

  void run() override {
    if (context_.stores_late) return;
    const size_t row_count = context_.rows.count;
    // Neighbouring positions of a head share cache lines, so they go to one thread.
    context_.team->run(2 * cache().head_count * row_count, {kPanelRows, 4 * kPanelRows},
                       [&](size_t begin, size_t end, unsigned thread) {
                         for (size_t index = begin; index < end; ++index) {
                           const size_t half = index / row_count;
                           heads_.store(index % row_count, half / 2, half % 2 != 0, scratch(thread));
                         }
                       });
  }

  void read_cache(uint32_t page, size_t token_count, float* out) const override {
    cache().for_each_head(page, token_count, [&](const LayerCache::Entry& entry) {
      cache().read(entry, out);
      out += cache().head_size;
    });
  }

  void write_cache(uint32_t page, size_t token_count, const float* in) override {
    cache().for_each_head(page, token_count, [&](const LayerCache::Entry& entry) {
      std::copy_n(in, cache().head_size, scratch(0));
      in += cache().head_size;
      cache().write(entry, scratch(0));
    });
  }

 private:
  const LayerCache& cache() const { return heads_.cache(); }
  float* scratch(unsigned thread) const { return reinterpret_cast<float*>(context_.scratch_of(thread)); }

  const Context& context_;
  HeadStore heads_;
};

}  // namespace

void Heads::read(const Context& context, size_t row, size_t head, float gain, float* spare,
                 float* out) const {
  const float* x = context.values[value].row(row) + head * size;
  if (norm != nullptr) {
    context.kernels.normalize(context.norm_of(*norm), x, spare);
    x = spare;
  }
  rotate(x, angles_of(context, angles, row), size, gain, out);
}

HeadStore::HeadStore(const Stage& stage, Context& context)
    : context_(context),
      cache_(*stage.node, context),
      keys_{stage.inputs[0], stage.inputs[1], stage.head_norms[0], cache_.head_size},
      values_{stage.inputs[2], kNoValue, stage.head_norms[1], cache_.head_size} {}

void HeadStore::store(size_t row, size_t head, bool is_value, float* scratch) const {
  const Heads& heads = is_value ? values_ : keys_;
  const size_t position = context_.rows.positions[row];
  float* x = scratch + cache_.padded_size;
  if (row + 2 < context_.rows.count)
    prefetch_head(context_.values[heads.value], row + 2, head * heads.size, heads.size);
  heads.read(context_, row, head, 1, scratch, x);
  cache_.write({cache_.keys(row, position, head), position % kPagePositions, is_value}, x);
}

std::unique_ptr<Operation> make_store(const Stage& stage, Context& context) {
  return std::make_unique<Store>(stage, context);
}

}  // namespace aprhost::cpu
