// Unicode as Hugging Face `tokenizers` sees it, whatever version the system's libraries have.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace aprhost::tokenizers {

struct CodeRange {
  char32_t first;
  char32_t last;
};

struct RecentRange {
  CodeRange codes;
  std::string_view category;
};

// The characters that were assigned after Unicode 14, which PCRE2 10.42 does not know.
std::span<const RecentRange> recent_ranges();
bool has_recent_character(std::string_view text);

bool is_whitespace(char32_t code);
bool is_numeric(char32_t code);
bool is_punctuation(char32_t code);
bool is_symbol(char32_t code);
bool is_mark(char32_t code);
bool is_nonspacing_mark(char32_t code);
bool is_control(char32_t code);
bool is_word_character(char32_t code);

// Where the whitespace that starts at `offset` ends, and where that which ends at `offset` starts.
size_t skip_whitespace(std::string_view text, size_t offset);
size_t skip_whitespace_back(std::string_view text, size_t offset);

std::string to_lower_case(std::string_view text);

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };
std::string to_normal_form(std::string_view text, NormalForm form);

}  // namespace aprhost::tokenizers
