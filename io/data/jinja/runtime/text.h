#pragma once

// Python's view of UTF-8 text: code points, white space and case. Damaged UTF-8 is passed through.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::jinja {

/// Removes and returns the bytes of the first character, which must exist.
std::string_view take_first(std::string_view& text);
std::string_view take_last(std::string_view& text);
char32_t code_point(std::string_view character);
void append_code_point(std::string& out, char32_t character);
size_t count_characters(std::string_view text);
/// The byte at which a character starts, or the text's size if it has too few.
size_t offset_of(std::string_view text, size_t index);

bool is_space(char32_t character);
bool is_printable(char32_t character);
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);
std::vector<std::string_view> split_lines(std::string_view text, bool keeps_ends);

std::string upper_case(std::string_view text);
std::string lower_case(std::string_view text);
std::string capitalized(std::string_view text);

/// Appends within the budget.
void append(std::string& out, std::string_view text);
std::string repeated(std::string_view text, int64_t times);
/// Charges the worst case of one pass of `find` or `rfind`.
void spend_on_search(std::string_view text, std::string_view needle);

}  // namespace tutti::jinja
