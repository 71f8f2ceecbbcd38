// Writing a backend plugin in C++. aprhost/abi/backend.h states the contract.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "aprhost/abi/backend.h"
#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/graph.hpp"
#include "aprhost/sdk/sized.hpp"

namespace aprhost::sdk {

constexpr uint32_t kPageTokens = APRH_PAGE_TOKENS;

// How many places of this kind the limits allow.
uint32_t place_count(const aprh_limits& limits, CacheKind kind);

class Program {
 public:
  virtual ~Program() = default;
  virtual void step(const aprh_batch& batch, const aprh_output& output) = 0;

  // The cache in its neutral layout. Unless both are overridden, a swap replays the tokens.
  virtual void read_cache(CacheKind kind, uint32_t place, uint32_t token_count, float* out);
  virtual void write_cache(CacheKind kind, uint32_t place, uint32_t token_count, const float* in);
};

struct Device {
  uint32_t kind = APRH_DEVICE_CPU;
  std::string name;
  std::string description;
  uint64_t memory_bytes = 0;
  std::string driver;
  uint32_t flags = 0;
};

void append(aprh_device_sink* sink, std::span<const Device> devices);

// Fills `top` with the best of one row's logits, in the order that aprh_output asks for.
void select_top(std::span<const float> logits, std::span<aprh_candidate> top);

// The table for a class with:
//
//   explicit Backend(std::string_view device);
//   std::string description() const;
//   std::unique_ptr<Program> compile(Graph graph, const aprh_limits& limits);
//   static std::vector<Device> devices();  // Optional.
template <class Backend>
const aprh_backend_api* backend_api() {
  static constexpr aprh_backend_api kApi = {
      .struct_size = sizeof(aprh_backend_api),
      .open =
          [](aprh_str device, aprh_backend** backend, aprh_text_sink* description, aprh_error* error) {
            return guard(error, [&] {
              auto opened = std::make_unique<Backend>(view(device));
              append(description, opened->description());
              *backend = wrap<aprh_backend>(opened.release());
            });
          },
      .close = [](aprh_backend* backend) { delete &unwrap<Backend>(backend); },
      .compile =
          [](aprh_backend* backend, const aprh_graph* graph, const aprh_limits* limits,
             aprh_program** program, aprh_error* error) {
            return guard(error, [&] {
              std::unique_ptr<Program> compiled =
                  unwrap<Backend>(backend).compile(Graph::from_abi(*graph), complete(limits));
              *program = wrap<aprh_program>(compiled.release());
            });
          },
      .destroy = [](aprh_program* program) { delete &unwrap<Program>(program); },
      .step =
          [](aprh_program* program, const aprh_batch* batch, const aprh_output* output, aprh_error* error) {
            return guard(error, [&] { unwrap<Program>(program).step(complete(batch), complete(output)); });
          },
      .list_devices =
          [](aprh_device_sink* sink, aprh_error* error) {
            return guard(error, [&] {
              if constexpr (requires { Backend::devices(); }) {
                append(sink, Backend::devices());
              } else {
                append(sink, std::vector<Device>(1));
              }
            });
          },
      .read_cache =
          [](aprh_program* program, uint32_t kind, uint32_t place, uint32_t token_count, float* out,
             aprh_error* error) {
            return guard(error, [&] {
              unwrap<Program>(program).read_cache(CacheKind{kind}, place, token_count, out);
            });
          },
      .write_cache =
          [](aprh_program* program, uint32_t kind, uint32_t place, uint32_t token_count, const float* in,
             aprh_error* error) {
            return guard(error, [&] {
              unwrap<Program>(program).write_cache(CacheKind{kind}, place, token_count, in);
            });
          },
  };
  return &kApi;
}

}  // namespace aprhost::sdk
