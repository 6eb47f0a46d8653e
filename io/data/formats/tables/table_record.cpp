#include "io/data/formats/tables/table_record.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <utility>

#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/tables/table_files.h"
#include "io/data/formats/tables/table_survey.h"
#include "io/data/text/text_coder.h"

namespace tutti {
namespace {

using Kind = TableColumn::Kind;

[[noreturn]] void throw_no_target(const TableColumn& column) {
  throw BadSample(fmt::format("the target {} has no value", excerpt(column.name)));
}

/// Visits each of a cell's categories with its place, which is -1 if training did not see it.
void for_each_category(const TableColumn& column, std::string_view cell, const auto& visit) {
  const auto look_up = [&](const std::string& category) {
    const auto found = column.categories.find(category);
    visit(found != column.categories.end() ? found->second : -1, category);
  };
  if (column.is_category()) look_up(column.category(cell));
  if (column.kind == Kind::labels) std::ranges::for_each(column.labels(cell), look_up);
}

}  // namespace

TableBinding TableBinding::find(const TableSchema& schema, const CsvLayout& layout,
                                const std::string& file, int version) {
  TableBinding binding{layout.dialect, layout.header.used(), {}, version > 1};
  for (size_t i = 0; i < layout.header.size(); ++i)
    binding.keeps_blanks = binding.keeps_blanks && layout.header.with_blanks(i) == layout.header[i];
  std::map<size_t, std::string> names;  // Case is ignored, so t might serve for T as well.
  for (const std::string& name : schema.names()) {
    const std::span<const size_t> found = layout.names.find(layout.header[layout.place_of(name)]);
    if (found.size() > 1) {
      throw InputError(fmt::format("{} has {} columns named {}; rename them", file, found.size(),
                                   excerpt(name)));
    }
    if (const auto first = names.emplace(found.front(), name).first; first->second != name) {
      throw InputError(fmt::format("{} has one column for both {} and {}; it needs each of them",
                                   file, excerpt(first->second), excerpt(name)));
    }
    binding.places.push_back(static_cast<int64_t>(found.front()));
  }
  return binding;
}

// The places go as the start and end of each run, or an index would grow by files x columns.
Setting TableBinding::store() const {
  std::vector<int64_t> runs;
  for (const int64_t place : places) {
    if (runs.empty() || runs.back() != place) runs.insert(runs.end(), {place, place});
    ++runs.back();
  }
  return Setting::list({int{dialect.separator}, dialect.has_quotes, dialect.has_decimal_comma,
                        width, list_of(runs), keeps_blanks, is_converted, dialect.has_thousands,
                        static_cast<int>(dialect.date_order), dialect.keeps_line_ends,
                        list_of(dialect.keys), dialect.own_cells});
}

TableBinding TableBinding::parse(const Setting& stored) {
  const std::vector<Setting>& parts = stored.items();
  TableBinding binding{{static_cast<char>(parts[0].integer()), parts[1].flag(), parts[2].flag()},
                       static_cast<size_t>(parts[3].integer())};
  binding.keeps_blanks = parts[5].flag();
  binding.is_converted = parts[6].flag();
  binding.dialect.has_thousands = parts[7].flag();
  binding.dialect.date_order = static_cast<DateOrder>(parts[8].integer());
  binding.dialect.keeps_line_ends = parts.size() > 9 && parts[9].flag();
  if (parts.size() > 11) {
    binding.dialect.keys = texts_of(parts[10]);
    binding.dialect.own_cells = static_cast<size_t>(parts[11].integer());
  }
  const std::vector<int64_t> runs = parts[4].integers();
  for (size_t i = 0; i + 1 < runs.size(); i += 2) {
    for (int64_t place = runs[i]; place < runs[i + 1]; ++place) binding.places.push_back(place);
  }
  return binding;
}

std::vector<std::string_view> TableRecord::texts() const {
  std::vector<std::string_view> all;
  for (size_t i = 0; i < schema_.texts.size(); ++i) {
    const size_t place = binding_.places[schema_.features.size() + i];
    all.push_back(binding_.keeps_blanks ? cells_.with_blanks(place) : cells_[place]);
  }
  return all;
}

void TableRecord::require_all_cells() const {
  if (cells_.size() == 0) throw_stray_quote();
  if (!has_all_cells()) {
    throw BadSample(fmt::format(
        "the row has {} cells, and the header {}; put quotes around any cell that holds a {}",
        cells_.size(), binding_.width, excerpt({&binding_.dialect.separator, 1})));
  }
  for (size_t i = 0; binding_.is_converted && i < binding_.places.size(); ++i) {
    const std::string_view problem = problem_of_cell(feature(i));
    const bool is_image = schema_.image && i + 1 == binding_.places.size();
    if (problem.empty() || (is_image && holds_bytes(image()))) continue;
    throw BadSample(fmt::format("column {} {}", excerpt(schema_.names()[i]), problem));
  }
}

bool TableRecord::lacks_an_input() const {
  for (size_t i = 0; i < schema_.features.size(); ++i) {
    const TableColumn& column = schema_.features[i];
    if (!column.is_category() || column.is_numeric ? is_missing(feature(i)) : feature(i).empty())
      return true;
  }
  return std::ranges::any_of(texts(), &std::string_view::empty) ||
         (schema_.image && image().empty());
}

bool TableRecord::lacks_target(size_t i) const {
  const TableColumn& column = schema_.targets[i];
  // A list in brackets can be empty. Between separators, an empty cell is the only way to say so.
  if (column.kind == Kind::labels && target(i).empty()) return column.separator.empty();
  if (column.kind == Kind::labels && spells(target(i), "none")) return false;
  return column.kind == Kind::category && !column.is_numeric ? target(i).empty()
                                                             : is_missing(target(i));
}

bool TableRecord::lacks_a_target() const {
  for (size_t i = 0; i < schema_.targets.size(); ++i) {
    if (lacks_target(i)) return true;
  }
  return false;
}

bool TableRecord::is_dashes() const {
  for (size_t i = 0; i < cells_.size(); ++i) {
    if (!cells_[i].empty() && cells_[i] != "-") return false;
  }
  return cells_.used() > 0;
}

template <typename Real>
void TableRecord::write_features(Real* out, std::string_view remedy) const {
  for (size_t i = 0; i < schema_.features.size(); ++i) {
    const TableColumn& column = schema_.features[i];
    const std::string_view cell = feature(i);
    const auto or_fill = [&](std::optional<double> number) {
      if (!number && !column.fill)
        throw BadSample(fmt::format("column {} has no value; {}", excerpt(column.name), remedy));
      return static_cast<Real>(number ? *number : *column.fill);
    };
    if (column.kind == Kind::number) {
      const Real number = or_fill(column.number(cell, binding_.dialect));
      if (out != nullptr) *out++ = number;
      continue;
    }
    require_utf8(cell);
    const std::optional<Moment> moment =
        column.kind == Kind::moment ? column.moment(cell, binding_.dialect) : std::nullopt;
    const Real trend = column.kind == Kind::moment
                           ? or_fill(moment ? std::optional(moment->trend()) : std::nullopt)
                           : 0;
    if (out == nullptr) continue;
    const std::span own(std::exchange(out, out + column.width()), column.width());
    std::ranges::fill(own, 0);
    if (column.has_dates) own[0] = trend;
    if (moment && column.has_dates) std::ranges::copy(moment->date_features(), own.begin() + 1);
    if (moment && column.has_times) std::ranges::copy(moment->time_features(), own.end() - 2);
    for_each_category(column, cell, [&](int64_t place, const std::string&) {
      if (place >= 0) own[column.first_embedding ? 0 : place] = 1;
    });
  }
}
template void TableRecord::write_features(float*, std::string_view) const;
template void TableRecord::write_features(double*, std::string_view) const;

void TableRecord::write_embedding_rows(int64_t* out) const {
  for (size_t i = 0; i < schema_.features.size(); ++i) {
    const TableColumn& column = schema_.features[i];
    if (!column.first_embedding) continue;
    for_each_category(column, feature(i), [&](int64_t place, const std::string&) {
      *out++ = place < 0 ? 0 : *column.first_embedding + place;
    });
  }
}

void TableRecord::write_target_labels(float* out) const {
  const TableColumn& column = schema_.targets[0];
  std::fill_n(out, column.width(), 0.0F);
  for_each_category(column, target(0), [&](int64_t place, const std::string& label) {
    if (place < 0)
      throw BadSample(fmt::format(
          "the training set has no label {}; mend it, or leave the sample out", excerpt(label)));
    out[place] = 1;
  });
}

double TableRecord::target_number(size_t i) const {
  const std::optional<double> number = schema_.targets[i].number(target(i), binding_.dialect);
  if (!number) throw_no_target(schema_.targets[i]);
  return *number;
}

std::string_view TableRecord::label() const {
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

std::vector<Substitution> TableRecord::substitutions() const {
  using Cause = Substitution::Cause;
  std::vector<Substitution> all;
  for (size_t i = 0; i < schema_.features.size(); ++i) {
    const TableColumn& column = schema_.features[i];
    const std::string_view cell = feature(i);
    bool is_known = column.is_category() || column.kind == Kind::labels || !is_missing(cell);
    for_each_category(column, cell, [&](int64_t place, const std::string&) {
      is_known = is_known && place >= 0;
    });
    if (!is_known)
      all.push_back(
          {is_missing(cell) ? Cause::missing : Cause::unseen, column.name, std::string(cell)});
  }
  return all;
}

}  // namespace tutti
