#include "io/data/formats/tables/identifiers.h"

#include <fmt/core.h>

#include <boost/algorithm/string.hpp>

#include "io/data/dataset/calendar.h"
#include "io/data/formats/tables/cell_patterns.h"
#include "io/data/formats/tables/personal_names.h"

namespace tutti {
namespace {

/// Without what a join or a numbering has put after it, as in customer_id_x or address_line_1.
std::string subject_of(std::string_view column) {
  static const std::regex suffix("( ?\\d+| (x|y|left|right|old|new|line|raw|orig|original))+$");
  constexpr size_t kMostLetters = 100;
  return std::regex_replace(as_words(column.substr(0, kMostLetters)), suffix, "");
}

/// Whether a cell is a person's name, or has one between brackets or quotes.
bool names_a_person(std::string_view cell) {
  if (is_personal_name(cell)) return true;
  std::vector<std::string> parts;
  boost::algorithm::split(parts, cell, boost::algorithm::is_any_of("\"'()[]<>:"));
  return parts.size() > 1 && std::ranges::any_of(parts, [](const std::string& part) {
           return trimmed(part).find(' ') != std::string_view::npos &&
                  is_personal_name(trimmed(part));
         });
}

/// A card's number, an IBAN, a social security number or a phone number, by its groups of digits.
bool is_personal_number(std::string_view cell) {
  constexpr int kLeastDigits = 9;
  static const std::regex pattern(
      R"(^(\d{4}([- ]\d{4}){3}|\d{4}[- ]\d{6}[- ]\d{5}|[a-z]{2}\d\d ?[a-z\d]{4}( ?\d{4}){2}[ \d]*|)"
      R"(\d{3}-\d\d-\d{4}|(\+?1[-. ])?(\d{3}[-.]|\(\d{3}\) ?)\d{3}[-.]\d{4}|)"
      R"(\+\d{1,3}([- ]\(?\d+\)?){0,3}[- ]\d{4,8})$)",
      std::regex::icase);
  static const std::regex among_words(
      R"([a-z:,] (\d{3}-\d\d|\d{3}[-.]\d{3}|\(\d{3}\) ?\d{3})[-.]\d{4}([ .,]|$))");
  return std::ranges::count_if(cell, is_digit) >= kLeastDigits &&
         (holds(cell, pattern) || holds(cell, among_words));
}

/// Sentences, and more of them than a question has answers.
bool is_free_text(const std::set<std::string_view>& values) {
  constexpr size_t kMostAnswers = 12;
  constexpr int kLeastWords = 8;
  const auto is_sentence = [](std::string_view cell) {
    // Chinese and Japanese have no blanks, and about two characters to a word.
    const auto begins_ideograph = [](unsigned char byte) { return byte >= 0xE3 && byte <= 0xE9; };
    return std::ranges::count(cell, ' ') + 1 +
               (std::ranges::count_if(cell, begins_ideograph) / 2) >=
           kLeastWords;
  };
  return values.size() > kMostAnswers &&
         2 * std::ranges::count_if(values, is_sentence) > std::ssize(values);
}

bool is_street_address(std::string_view cell) {
  static const std::regex street(
      R"(\b(street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|pl|)"
      R"(terrace|apt|suite|rue|calle|via|rua)\b|(strasse|straße|str\.|weg|straat|gatan) )",
      std::regex::icase);
  return std::ranges::any_of(cell, is_digit) && cell.find(' ') != cell.npos && holds(cell, street);
}

/// Whether it has a long run of letters and digits that changes between their kinds as often as
/// random bytes do in base 32 or 64, and as no words do.
bool has_random_token(std::string_view cell, size_t least_letters) {
  const auto kind_of = [](unsigned char c) {
    return is_digit(static_cast<char>(c)) ? 1
           : std::isupper(c) != 0         ? 2
           : std::islower(c) != 0         ? 4
                                          : 0;
  };
  while (!cell.empty()) {
    const std::string_view run = cell.substr(0, cell.find_first_of(" .,;:=_"));
    cell.remove_prefix(std::min(run.size() + 1, cell.size()));
    int kinds = 0;
    size_t letters = 0;
    size_t changes = 0;
    int previous = 0;
    for (const char letter : run) {
      const int kind = kind_of(letter);
      letters += kind != 0 ? 1 : 0;
      changes += kind != 0 && previous != 0 && kind != previous ? 1 : 0;
      kinds |= previous = kind;
    }
    const bool has_both_cases = (kinds & 6) == 6;
    if (letters >= least_letters && (kinds & 1) != 0 &&
        (has_both_cases ? 2 : 4) * changes >= letters)
      return true;
  }
  return false;
}

}  // namespace

bool is_address(std::string_view cell) {
  static const std::regex pattern(
      R"([^\s@]@[^\s@.]+\.[A-Za-z]|://|^www\.|^[/~][\w.-]*/\w|^[A-Za-z]:\\|)"
      R"(^[\w.-]+[/\\]\S*\w\.[A-Za-z]\w{1,3}$)");
  static const std::regex host(R"(^\d{1,3}(\.\d{1,3}){3}$)");
  static const std::regex device(R"(^[\da-f]{2}([:-][\da-f]{2}){5}$)", std::regex::icase);
  if (cell.size() == 17 && cell[2] == cell[14] && holds(cell, device)) return true;
  static const std::regex host_6(
      R"(^([\da-f]{1,4}(:[\da-f]{1,4}){7}|[\da-f]{4}[\da-f:]*::[\da-f:]*)$)", std::regex::icase);
  if (std::ranges::count(cell, ':') >= 2 && holds(cell, host_6)) return true;
  return ((cell.find_first_of("@/\\") != std::string_view::npos || cell.starts_with("www.")) &&
          holds(cell, pattern)) ||
         (std::ranges::count(cell, '.') == 3 && holds(cell, host));
}

bool is_identifier(std::string_view column, std::string_view cell) {
  constexpr size_t kLeastLetters = 16;
  static const std::regex digest(
      R"([\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{16})",
      std::regex::icase);
  // The regular expression is slow, and nearly every category fails the tests before it.
  if (is_address(cell)) return !is_version(column, cell);
  static const std::regex secret_or_handle(
      R"((password|passwd|pwd|secret|token|api_?key)=\S|^@\w{3}|^\$\w+\$\S{16})",
      std::regex::icase);
  if (cell.find_first_of("=@$") != std::string_view::npos && holds(cell, secret_or_handle))
    return true;
  static const std::regex coordinates(R"(\d\.\d{4,}[,;] ?-?\d{1,3}\.\d{4})");
  if (std::ranges::count(cell, '.') == 2 && holds(cell, coordinates)) return true;
  return is_personal_number(cell) ||
         (cell.size() >= kLeastLetters && std::ranges::count_if(cell, is_digit) >= 4 &&
          holds(cell, digest));
}

bool is_personal_data(std::string_view column, const std::set<std::string_view>& values) {
  constexpr const char* kRoles =
      "(user|customer|client|patient|employee|person|account|student|teacher|doctor|physician|"
      "nurse|author|owner|manager|driver|member|passenger|player|guest|applicant|candidate|"
      "salesperson|salesman|rep|assignee|reviewer|buyer|seller|sender|recipient|contact|"
      "(card|policy|account)? ?holder|beneficiary|borrower|guardian|next of kin|spouse|tenant|"
      "landlord|donor|resident|participant|respondent|supervisor|claimant|security answer)";
  static const std::regex name(fmt::format(
      "(^| )(surname|nickname|(first|last|full|given|family|middle|{0}) ?names?|{0} ?id|name "
      "(first|last|full|given|family))$|"
      "^(user|login|author|assignee|reviewer|doctor|physician|salesperson|salesman|assigned to|"
      "(creat|updat|modifi|edit|enter|approv|review|submitt|handl)ed by)$",
      kRoles));
  static const std::regex role(fmt::format(
      "(^| )(login|e ?mail|phone|address|addr|(ship|bill|deliver) to|{}s?)$|ed by$|"
      "^(name|vorname|nachname|nom|prénom|nombre|apellido|nome|naam|имя|名前|氏名|姓名|이름)$",
      kRoles));
  static const std::regex number(
      fmt::format("(^| )({}|acct|card|cc|pan|mrn|policy|licen[cs]e|plate|vin|imei|serial|passport|"
                  "phone|telephone|tel|mobile|fax|social security|nhs)"
                  "( ?(id|no|nr|num|number|code|#))?$|"
                  "(^| )(cell|routing|insurance|membership|tax|national) ?(id|no|nr|num|number|#)$",
                  kRoles));
  static const std::regex place_or_firm(
      "(^| )(origin|destination|dest|airport|airline|carrier|station|port|city|town|county|"
      "district|state|province|region|country|brand|make|manufacturer|company)( (name|code))?$");
  const std::string words = subject_of(column);
  // Under 'credit_card', Visa and Amex are kinds. A code with many digits is somebody's own.
  const auto is_code = [](std::string_view value) {
    return std::ranges::count_if(value, is_digit) >= 4 && !is_moment(value);
  };
  static const std::regex party(
      "(^| )(payee|payer|counterparty|debtor|creditor|originator|beneficiary|wallet|merchant|"
      "customer ref)( (id|no|number|code|ref))?$");
  if ((holds(words, number) || holds(words, party)) &&
      2 * std::ranges::count_if(values, is_code) > std::ssize(values))
    return true;
  // These may head products too, whose names have a few digits.
  static const std::regex side("^(name|from|to)\\b|(^| )receiver$");
  const auto is_long_code = [&](std::string_view value) {
    constexpr int kLeastDigits = 8;
    return std::ranges::count_if(value, is_digit) >= kLeastDigits && is_code(value);
  };
  if (holds(words, side) && 2 * std::ranges::count_if(values, is_long_code) > std::ssize(values))
    return true;
  // Under any name: a National Insurance number, or a full British or Canadian postcode, which is a
  // few houses.
  static const std::regex own_code(
      R"(^([a-z]{2}( ?\d\d){3} ?[a-d]|[a-z]{1,2}\d[a-z\d]? \d[a-z]{2}|[a-z]\d[a-z] \d[a-z]\d)$)",
      std::regex::icase);
  const auto is_own_code = [](std::string_view value) { return holds(value, own_code); };
  if (values.size() >= kFewValues &&
      2 * std::ranges::count_if(values, is_own_code) > std::ssize(values))
    return true;
  static const std::regex plate("(^| )(plate|vin)( ?(no|nr|num|number))?$");
  // A laboratory's plates are P1 to P24.
  const auto is_registration = [](std::string_view value) {
    constexpr size_t kLeastLetters = 6;
    return value.size() >= kLeastLetters && std::ranges::any_of(value, is_digit) &&
           std::ranges::none_of(value, [](unsigned char c) { return std::islower(c) != 0; });
  };
  if (values.size() >= kFewValues && holds(words, plate) &&
      std::ranges::all_of(values, is_registration))
    return true;
  // An id is taken for somebody's, or for that of something of theirs, unless it is plainly not.
  // Most things have a name, so that must be plainly somebody's.
  static const std::regex key(
      "(^| )(ids?|uid|uuid|guid|host|([flm]|host|computer|file|screen|display|login|real|legal|"
      "maiden|cust|emp|(card|policy)? ?holder|parent|mother|father|spouse|child|guardian|tenant|"
      "landlord|agent|officer|staff|borrower|donor|resident|participant|respondent|beneficiary|"
      "payee|payer|supervisor|worker|subscriber) ?names?)$");
  static const std::regex key_of_thing(
      "(^| )(product|item|sku|article|store|shop|outlet|branch|warehouse|site|plant|factory|line|"
      "machine|sensor|station|route|cat|category|class|type|group|segment|dept|department|brand|"
      "model|version|plan|campaign|channel|region|zone|city|state|country|market|team|course|"
      "movie|genre|language|currency|status|day|weekday|month|colou?r|species|event|job|drug|"
      "browser|os|app) ?[a-z]* ?ids?$");
  if (values.size() >= kFewValues && holds(words, key) && !holds(words, key_of_thing) &&
      !holds(words, place_or_firm))
    return true;
  static const std::regex studied("^(subject|participant|respondent|case)$");
  const auto is_numbered = [](std::string_view value) { return is_digit(value.back()); };
  if (values.size() >= kFewValues && holds(words, studied) &&
      std::ranges::all_of(values, is_numbered))
    return true;
  // Two values are an answer, such as whether a row has one. A few under a role may be its kinds.
  if (values.size() > 2 && holds(words, name)) return true;
  if (values.size() >= kFewValues && holds(words, role)) return true;
  if (is_free_text(values)) return true;
  // Most rows may have a stock phrase, and the rest a few words of somebody's own.
  static const std::regex notes("(^| )(notes?|comments?|remarks?|memos?|feedback)$");
  const auto has_words = [](std::string_view value) { return value.find(' ') != value.npos; };
  if (values.size() >= kFewValues && holds(words, notes) &&
      2 * std::ranges::count_if(values, has_words) > std::ssize(values))
    return true;
  if (holds(words, place_or_firm)) return false;
  if (are_street_addresses(values)) return true;
  // No list has every name, and a few places and brands are named as people are.
  const auto known = static_cast<size_t>(std::ranges::count_if(values, names_a_person));
  return known > 0 && known >= std::min<size_t>(values.size(), 2) && 4 * known >= values.size();
}

bool is_international_phone(std::string_view cell) {
  return cell.starts_with('+') && is_personal_number(cell);
}

bool are_street_addresses(const std::set<std::string_view>& values) {
  return 2 * std::ranges::count_if(values, is_street_address) > std::ssize(values);
}

bool has_identifiers(std::string_view column, const std::set<std::string_view>& values) {
  static const std::regex secret(
      "(^| )(ssn|iban|passport|passwords?( hash)?|passwd|pwd|secrets?|jwt|cookie|credentials?|"
      "(api|access|auth|secret|private|session|refresh|bearer|csrf|oauth|reset) ?(key|token))$");
  const auto identifies = [&](std::string_view cell) { return is_identifier(column, cell); };
  if (std::ranges::any_of(values, identifies)) return true;
  static const std::regex token("(^| )(token|key|session|nonce)( id)?$");
  const auto is_random = [least = holds(subject_of(column), token) ? 8 : 16](
                             std::string_view cell) { return has_random_token(cell, least); };
  if (3 * std::ranges::count_if(values, is_random) > std::ssize(values)) return true;
  // Two values are an answer, such as whether a row has one.
  return values.size() > 2 && holds(subject_of(column), secret);
}

}  // namespace tutti
