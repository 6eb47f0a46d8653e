#include "io/data/formats/tables/csv_record.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/tables/csv_survey.h"
#include "io/data/text/text_coder.h"

namespace tutti {
namespace {

using Kind = CsvColumn::Kind;

[[noreturn]] void throw_no_target(const CsvColumn& column) {
  throw BadSample(fmt::format("the target {} has no value", excerpt(column.name)));
}

}  // namespace

CsvBinding CsvBinding::find(const CsvSchema& schema, const CsvLayout& layout,
                            const std::string& file, int version) {
  CsvBinding binding{layout.dialect, layout.header.used(), {}, version > 1};
  for (size_t i = 0; i < layout.header.size(); ++i)
    binding.keeps_blanks = binding.keeps_blanks && layout.header.with_blanks(i) == layout.header[i];
  for (const std::string& name : schema.names()) {
    const std::span<const size_t> found = layout.names.find(layout.header[layout.place_of(name)]);
    if (found.size() > 1) {
      throw InputError(fmt::format("{} has {} columns named {}; rename them", file, found.size(),
                                   excerpt(name)));
    }
    binding.places.push_back(static_cast<int64_t>(found.front()));
  }
  return binding;
}

// The places go as the start and end of each run, or an index would grow by files x columns.
Setting CsvBinding::store() const {
  std::vector<int64_t> runs;
  for (const int64_t place : places) {
    if (runs.empty() || runs.back() != place) runs.insert(runs.end(), {place, place});
    ++runs.back();
  }
  return Setting::list({int{dialect.separator}, dialect.has_quotes, dialect.has_decimal_comma,
                        width, list_of(runs), keeps_blanks});
}

CsvBinding CsvBinding::parse(const Setting& stored) {
  const std::vector<Setting>& parts = stored.items();
  CsvBinding binding{{static_cast<char>(parts[0].integer()), parts[1].flag(), parts[2].flag()},
                     static_cast<size_t>(parts[3].integer())};
  binding.keeps_blanks = parts.size() > 5 && parts[5].flag();
  const std::vector<int64_t> runs = parts[4].integers();
  for (size_t i = 0; i + 1 < runs.size(); i += 2) {
    for (int64_t place = runs[i]; place < runs[i + 1]; ++place) binding.places.push_back(place);
  }
  return binding;
}

std::vector<std::string_view> CsvRecord::texts() const {
  std::vector<std::string_view> all;
  for (size_t i = 0; i < schema_.texts.size(); ++i) {
    const size_t place = binding_.places[schema_.features.size() + i];
    const bool keeps_blanks = binding_.keeps_blanks && !cells_[place].empty();
    all.push_back(keeps_blanks ? cells_.with_blanks(place) : cells_[place]);
  }
  return all;
}

void CsvRecord::require_all_cells() const {
  if (cells_.size() == 0) throw_stray_quote();
  if (has_all_cells()) return;
  throw BadSample(fmt::format(
      "the row has {} cells, and the header {}; put quotes around any cell that holds a {}",
      cells_.size(), binding_.width, excerpt({&binding_.dialect.separator, 1})));
}

bool CsvRecord::lacks_an_input() const {
  for (size_t i = 0; i < schema_.features.size(); ++i) {
    const CsvColumn& column = schema_.features[i];
    if (column.kind == Kind::number || column.is_numeric ? is_missing(feature(i))
                                                         : feature(i).empty())
      return true;
  }
  return std::ranges::any_of(texts(), &std::string_view::empty);
}

bool CsvRecord::lacks_target(size_t i) const {
  const CsvColumn& column = schema_.targets[i];
  return column.kind == Kind::category && !column.is_numeric ? target(i).empty()
                                                             : is_missing(target(i));
}

bool CsvRecord::lacks_a_target() const {
  for (size_t i = 0; i < schema_.targets.size(); ++i) {
    if (lacks_target(i)) return true;
  }
  return false;
}

bool CsvRecord::is_dashes() const {
  for (size_t i = 0; i < cells_.size(); ++i) {
    if (!cells_[i].empty() && cells_[i] != "-") return false;
  }
  return cells_.used() > 0;
}

template <typename Real>
void CsvRecord::write_features(Real* out, std::string_view remedy) const {
  for (size_t i = 0; i < schema_.features.size(); ++i) {
    const CsvColumn& column = schema_.features[i];
    const std::string_view cell = feature(i);
    if (column.kind == Kind::number) {
      std::optional<double> number = column.number(cell, binding_.dialect);
      if (!number) number = column.fill;
      if (!number)
        throw BadSample(fmt::format("column {} has no value; {}", excerpt(column.name), remedy));
      if (out != nullptr) *out++ = static_cast<Real>(*number);
      continue;
    }
    require_utf8(cell);
    if (out == nullptr) continue;
    std::fill_n(out, column.width(), 0);
    const auto found = column.categories.find(column.category(cell));
    if (found != column.categories.end()) out[found->second] = 1;
    out += column.width();
  }
}
template void CsvRecord::write_features(float*, std::string_view) const;
template void CsvRecord::write_features(double*, std::string_view) const;

double CsvRecord::target_number(size_t i) const {
  const std::optional<double> number = schema_.targets[i].number(target(i), binding_.dialect);
  if (!number) throw_no_target(schema_.targets[i]);
  return *number;
}

std::string_view CsvRecord::label() const {
  const std::string_view cell = target(0);
  if (cell.empty()) throw_no_target(schema_.targets[0]);
  if (lacks_target(0)) {
    throw BadSample(
        fmt::format("the target {} is {}; list the column in 'categorical' if that is a class, or "
                    "set 'missing: drop' to leave such rows out",
                    excerpt(schema_.targets[0].name), excerpt(cell)));
  }
  require_utf8(cell);
  return cell;
}

std::vector<Substitution> CsvRecord::substitutions() const {
  using Cause = Substitution::Cause;
  std::vector<Substitution> all;
  for (size_t i = 0; i < schema_.features.size(); ++i) {
    const CsvColumn& column = schema_.features[i];
    const std::string_view cell = feature(i);
    const bool is_known = column.kind == Kind::number
                              ? !is_missing(cell)
                              : column.categories.contains(column.category(cell));
    if (!is_known)
      all.push_back(
          {is_missing(cell) ? Cause::missing : Cause::unseen, column.name, std::string(cell)});
  }
  return all;
}

}  // namespace tutti
