#pragma once

// Recognises people, addresses and secrets in a table, which a model's file must not list as
// categories.

#include <set>
#include <string_view>

namespace tutti {

/// Whether a cell is an e-mail or IP address, a URL or a file's path.
bool is_address(std::string_view cell);
/// Whether it is that, a UUID or a digest, or is written as the number of a card, a bank account, a
/// phone or a social security record is. In a column of versions, 1.2.3.4 is no address.
bool is_identifier(std::string_view column, std::string_view cell);
/// Whether a column's values are people, their street addresses, or free text.
bool is_personal_data(std::string_view column, const std::set<std::string_view>& values);
/// Such as +44 7700 900100, which also reads as a number with separators.
bool is_international_phone(std::string_view cell);
bool are_street_addresses(const std::set<std::string_view>& values);
/// Whether any value is an identifier, or the column is one of secrets or random tokens.
bool has_identifiers(std::string_view column, const std::set<std::string_view>& values);

}  // namespace tutti
