// Settings to and from each dialect's keys. Private to this library.
#pragma once

#include "libs/model/architecture.hpp"

namespace aprhost::model {

// Settings::read for a container that has been mended. Adds a line for whatever it ignores or corrects.
Settings read_settings(const sdk::Container& container, std::vector<std::string>& notes);

// config_settings.cpp, config_rope.cpp and config_unread.cpp
std::string config_type(const sdk::Container& container);
Settings read_config_settings(const sdk::Container& container, const Architecture& architecture,
                              std::vector<std::string>& notes);
void judge_unread_keys(const Config& whole, const Architecture& architecture,
                       std::vector<std::string>& notes);
void read_rope(const Config& config, Settings& settings);
sdk::Asset write_config_settings(const Settings& settings);
void write_rope(const Settings& settings, Config& config);

// gguf_settings.cpp, gguf_rope.cpp and gguf_unread.cpp
Settings read_gguf_settings(const sdk::Container& container, const Architecture& architecture,
                            std::vector<std::string>& notes);
void judge_unread_keys(const GgufReader& keys, const Settings& settings);
void read_rope(GgufReader& keys, const sdk::Container& container, Settings& settings,
               std::vector<std::string>& notes);
// Adds keys, and the tensors that hold settings. Returns a line for each key that llama.cpp will not read.
std::vector<std::string> write_gguf_settings(const Settings& settings, sdk::Container& container);
void write_rope(const Settings& settings, GgufWriter& keys, sdk::Container& container);
bool is_rope_tensor(std::string_view name);

// What both share, in settings.cpp.
[[noreturn]] void refuse_missing(std::string_view key);
// Throws unless the value is from `least` to Settings::kMaxSize.
uint32_t checked_size(std::string_view key, int64_t value, uint32_t least = 1);
// A pattern may have a '*' at its start or its end.
bool fits_any(std::string_view key, std::span<const std::string_view> patterns);
// Whether the row's field is a required size and still zero.
bool is_missing(const Settings& settings, const SettingKey& key);
// Fills in the sizes that follow from others.
void derive_sizes(Settings& settings);
// Whether some layers have the window and others do not, in a family where all usually do.
bool has_mixed_windows(const Settings& settings);
// The last of each `period` layers is full; with zero, none is.
std::vector<LayerKind> periodic_layers(const Settings& settings, uint32_t period);

}  // namespace aprhost::model
