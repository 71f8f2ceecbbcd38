#include "plugins/backends/cuda/attention/cache_pages.hpp"

#include "aprhost/sdk/half.hpp"

namespace aprhost::cuda {
namespace {

std::byte* page_on_device(const Cache& cache, uint32_t place) {
  return static_cast<std::byte*>(cache.data) + place * cache.page_bytes();
}

// One page of a cache in the host's memory. It starts as zeros.
class HostPage {
 public:
  explicit HostPage(const Cache& cache)
      : cache_(cache),
        floats_(cache.is_f32 ? cache.page_values() : 0),
        halves_(cache.is_f32 ? 0 : cache.page_values()) {}

  void* data() { return cache_.is_f32 ? static_cast<void*>(floats_.data()) : halves_.data(); }

  float get(uint32_t slot, uint32_t column) const {
    if (cache_.is_f32) return floats_[cache_.float_offset(slot, column)];
    return sdk::f16_to_float(halves_[cache_.offset(slot, column)]) / cache_.gain;
  }

  void set(uint32_t slot, uint32_t column, float value) {
    if (cache_.is_f32) {
      floats_[cache_.float_offset(slot, column)] = Cache::to_stored_float(value);
    } else {
      halves_[cache_.offset(slot, column)] = sdk::float_to_f16(cache_.to_stored(value));
    }
  }

 private:
  const Cache& cache_;
  std::vector<float> floats_;
  std::vector<uint16_t> halves_;
};

}  // namespace

float* read_page(Stream& stream, const Cache& cache, uint32_t place, uint32_t slot_count, float* out) {
  HostPage page(cache);
  stream.download(page.data(), page_on_device(cache, place), cache.page_bytes());
  stream.wait();
  for (uint32_t slot = 0; slot < slot_count; ++slot) {
    for (uint32_t column = 0; column < cache.head_count * cache.head_size; ++column)
      *out++ = page.get(slot, column);
  }
  return out;
}

const float* write_page(Stream& stream, const Cache& cache, uint32_t place, uint32_t slot_count,
                        const float* in) {
  HostPage page(cache);
  for (uint32_t slot = 0; slot < slot_count; ++slot) {
    for (uint32_t column = 0; column < cache.head_count * cache.head_size; ++column)
      page.set(slot, column, *in++);
  }
  stream.upload(page_on_device(cache, place), page.data(), cache.page_bytes());
  stream.wait();
  return in;
}

}  // namespace aprhost::cuda
