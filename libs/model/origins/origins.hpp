// The steps of mend.hpp, one for each origin of files. Private to this library.
#pragma once

#include <string>
#include <vector>

#include "libs/model/stated_settings.hpp"

namespace aprhost::model {

struct Mending {
  sdk::Container& container;
  StatedSettings settings;  // Of `container`, whose architecture is supported.
  std::vector<std::string> notes = {};
};

// GGUF from Ollama's converter.
void mend_ollama(Mending& mending);
// A folder that mlx-lm or mlx-vlm has saved.
void mend_mlx(Mending& mending);
// APR from the apr tool, which keeps only a few settings, and GGUF from llama.cpp's converter, which drops
// some.
void restore_dropped_settings(Mending& mending);

}  // namespace aprhost::model
