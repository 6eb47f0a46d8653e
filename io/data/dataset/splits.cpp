#include "io/data/dataset/splits.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <regex>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/base/philox.h"
#include "core/graph/tensor.h"
#include "io/data/dataset/calendar.h"
#include "io/data/dataset/dataset_views.h"
#include "io/data/dataset/words.h"

namespace tutti {
namespace {

constexpr double kUsualFraction = 0.1;

std::vector<int64_t> numbers_below(int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// Of several targets, the first that is a class. Otherwise the last field.
size_t stratified_field(const Dataset& dataset) {
  const Fields& fields = dataset.fields();
  const auto is_class = [](const Field& field) {
    return field.role == Field::Role::target && is_integer(field.type.dtype) &&
           field.type.count() == 1;
  };
  return std::find_if(fields.begin(), fields.end() - 1, is_class) - fields.begin();
}

/// Visits that target of each sample that has a valid one.
void for_each_target(const Dataset& dataset,
                     const std::function<void(int64_t, const std::vector<double>&)>& visit) {
  const size_t field = stratified_field(dataset);
  const Tensor target = Tensor::empty(dataset.fields()[field].type);
  for (int64_t sample = 0; sample < dataset.size(); ++sample) {
    try {
      dataset.read(sample, field, target.data());
    } catch (const BadSample&) {
      continue;  // Training will report it when it loads the sample.
    }
    visit(sample, target.values());
  }
}

/// Samples without a label are a stratum of their own. Empty unless all targets are 0 or 1.
std::vector<double> rarest_labels(const Dataset& dataset) {
  std::vector<double> counts(dataset.fields().back().type.count());
  bool are_flags = true;
  for_each_target(dataset, [&](int64_t, const std::vector<double>& flags) {
    std::ranges::transform(counts, flags, counts.begin(), std::plus());
    are_flags =
        are_flags && std::ranges::all_of(flags, [](double flag) { return flag == 0 || flag == 1; });
  });
  if (!are_flags) return {};
  std::vector<double> rarest(dataset.size(), -1);
  for_each_target(dataset, [&](int64_t sample, const std::vector<double>& flags) {
    double least = HUGE_VAL;
    for (size_t label = 0; label < flags.size(); ++label) {
      if (flags[label] == 0 || counts[label] >= least) continue;
      least = counts[label];
      rarest[sample] = static_cast<double>(label);
    }
  });
  return rarest;
}

bool is_quantity(const Field& target, const std::vector<double>& sorted_values) {
  constexpr size_t kMostFloatClasses = 10;
  return is_floating(target.type.dtype) && target.type.count() == 1 &&
         sorted_values.size() > kMostFloatClasses;
}

std::string required_cell(const Dataset& table, const Dataset::ColumnReader& cells, int64_t sample,
                          const Setting& column) {
  std::string cell(trimmed(cells(sample)));
  if (cell.empty())
    column.reject(fmt::format("{} has no value in it; fill that in, or remove the row",
                              table.locate(sample, 0)));
  return cell;
}

/// A number from 0 for each sample. Without a column, the pieces of a document are one group.
std::vector<int64_t> groups_of(const Dataset& dataset, const Setting& column) {
  std::vector<int64_t> groups;
  if (column.is_null()) {
    for (int64_t sample = 0; sample < dataset.size(); ++sample)
      groups.push_back(sample == 0 ? 0 : groups.back() + (dataset.continues(sample) ? 0 : 1));
    return groups;
  }
  const Dataset::ColumnReader cells = dataset.column(column.text());
  std::unordered_map<std::string, int64_t> numbers;
  for (int64_t sample = 0; sample < dataset.size(); ++sample) {
    std::string name = canonical(required_cell(dataset, cells, sample, column));
    std::ranges::transform(name, name.begin(),
                           [](unsigned char letter) { return std::tolower(letter); });
    groups.push_back(numbers.try_emplace(std::move(name), std::ssize(numbers)).first->second);
  }
  return groups;
}

std::vector<double> sizes_of_strata(const std::vector<int64_t>& strata) {
  std::vector<double> totals(std::ranges::max(strata) + 1);
  for (const int64_t stratum : strata) ++totals[stratum];
  return totals;
}

/// Strata that are too small to have a sample on each side become one, the last. Or else none of
/// them would ever be evaluated on.
std::vector<int64_t> with_small_ones_pooled(std::vector<int64_t> strata, double fraction) {
  const std::vector<double> totals = sizes_of_strata(strata);
  for (int64_t& stratum : strata) {
    if (totals[stratum] * std::min(fraction, 1 - fraction) < 1) stratum = std::ssize(totals);
  }
  return strata;
}

/// For each fold, its share of each stratum.
using FoldShares = std::vector<std::vector<double>>;

/// Each stratum sets aside a whole number of samples, and what that rounds off passes to the next.
FoldShares shares_of_fraction(const std::vector<double>& totals, double fraction) {
  FoldShares shares(2);
  double owed = 0;
  for (const double total : totals) {
    owed += total * fraction;
    const double quota = std::round(owed);
    owed -= quota;
    shares[0].push_back(quota > 0 && quota < total ? quota / total : fraction);
    shares[1].push_back(1 - shares[0].back());
  }
  return shares;
}

/// Deals the groups, largest first, each to the fold where it best evens out the strata. Returns
/// each sample's fold.
std::vector<size_t> deal(const std::vector<int64_t>& groups, const std::vector<int64_t>& strata,
                         const FoldShares& shares) {
  const std::vector<double> totals = sizes_of_strata(strata);
  std::vector<int64_t> sizes(std::ranges::max(groups) + 1);
  for (const int64_t group : groups) ++sizes[group];
  const RandomStream random{0, random_site("data.split"), 0};
  std::vector<uint32_t> lots(sizes.size());
  for (size_t group = 0; group < lots.size(); ++group) lots[group] = random.word(group);
  std::vector<int64_t> order = numbers_below(std::ssize(groups));
  std::ranges::sort(order, {}, [&](int64_t sample) {
    return std::tuple(-sizes[groups[sample]], lots[groups[sample]], groups[sample]);
  });

  std::vector counts(shares.size(), std::vector<double>(totals.size()));
  std::vector<double> filled(shares.size());
  std::vector<size_t> folds(groups.size());
  for (std::span rest(order); !rest.empty();) {
    const std::span members = rest.first(sizes[groups[rest[0]]]);
    rest = rest.subspan(members.size());
    std::map<int64_t, double> own;
    for (const int64_t sample : members) ++own[strata[sample]];
    // How much the sum of the squares of the folds' shares of the strata would grow.
    const auto cost = [&](size_t fold) {
      double growth = 0;
      for (const auto& [stratum, count] : own) {
        growth += count * ((2 * counts[fold][stratum]) + count) /
                  (totals[stratum] * totals[stratum] * shares[fold][stratum]);
      }
      return std::pair(growth, filled[fold] / shares[fold][own.begin()->first]);
    };
    size_t best = 0;
    for (size_t fold = 1; fold < shares.size(); ++fold)
      best = cost(fold) < cost(best) ? fold : best;
    for (const auto& [stratum, count] : own) counts[best][stratum] += count;
    filled[best] += static_cast<double>(members.size());
    for (const int64_t sample : members) folds[sample] = best;
  }
  return folds;
}

/// As 06.2022 and 27062022 do, and 20220627 does not.
bool ends_in_year(std::string_view cell) {
  static const std::regex date(
      R"((0?[1-9]|1[0-2])\.(19|20)\d{0,2}|(0?[1-9]|1[0-2]|[0-3]?\d[0-3]\d)(19|20)\d\d)");
  return cell.size() <= 8 && std::regex_match(cell.begin(), cell.end(), date);
}

/// Whether the cells are dates such as 270622. A year is told from a day or a month, as in 220627
/// and 201206, by taking fewer values than what comes first, or none that a month could.
bool end_in_short_year(const Dataset::ColumnReader& cells, int64_t count) {
  static const std::regex date(
      R"((([0-2]?\d|3[01])(0\d|1[0-2])|(0?\d|1[0-2])([0-2]\d|3[01]))\d\d)");
  std::set<int> firsts;
  std::set<int> middles;
  std::set<int> lasts;
  for (int64_t sample = 0; sample < count; ++sample) {
    const std::string cell(trimmed(cells(sample)));
    if (cell.size() > 6 || !std::regex_match(cell, date)) return false;
    firsts.insert(std::stoi(cell) / 10'000);
    middles.insert(std::stoi(cell) / 100 % 100);
    lasts.insert(std::stoi(cell) % 100);
  }
  // Where only the first or the last digits vary, their order is that of time in any case.
  return (middles.size() > 1 || (firsts.size() > 1 && lasts.size() > 1)) && *lasts.rbegin() > 0 &&
         (firsts.size() > lasts.size() || *lasts.begin() > 12);
}

/// Whether the cells are months such as 2008.2 and 2008.11, whose order as numbers is the reverse.
bool have_unpadded_months(const Dataset::ColumnReader& cells, int64_t count) {
  static const std::regex month(R"((19|20)\d\d\.([1-9]|1[0-2]))");
  std::set<size_t> lengths;
  for (int64_t sample = 0; sample < count; ++sample) {
    const std::string cell(trimmed(cells(sample)));
    if (cell.size() > 7 || !std::regex_match(cell, month)) return false;
    // January's 2008.1 is in its place.
    if (!cell.ends_with(".1")) lengths.insert(cell.size());
  }
  return lengths.size() > 1;
}

/// In months, of a quarter such as 2002Q1 or Q1 2002, or a month such as 01/2002.
std::optional<double> start_of_period(std::string_view cell) {
  static const std::regex period(
      R"((\d{4})[- ]?Q([1-4])|Q([1-4])[- /](\d{4})|(0?[1-9]|1[0-2])[-/](\d{4}))");
  std::match_results<std::string_view::const_iterator> parts;
  if (cell.size() > 7 || !std::regex_match(cell.begin(), cell.end(), parts, period))
    return std::nullopt;
  const auto number = [&](int i) { return parts[i].matched ? std::stoi(parts[i]) : 0; };
  return (12 * (number(1) + number(4) + number(6))) + (3 * (number(2) + number(3))) + number(5);
}

std::vector<double> times_of(const Dataset& table, const Setting& column, const Setting& source) {
  const Dataset::ColumnReader cells = table.column(column.text());
  DateOrderFinder finder;
  for (int64_t sample = 0; sample < table.size(); ++sample) finder.add(trimmed(cells(sample)));
  const std::optional<DateOrder> given = date_order_named(source["date_order"].text());
  if (!given && !finder.doubt().empty()) column.reject(problem_of_date_order(finder.doubt()));
  std::vector<double> times;
  const auto number_in = [](std::string_view cell) {
    if (const std::optional<double> number = parse_number(cell)) return number;
    const std::optional<double> seconds = parse_timedelta(cell);
    return seconds ? seconds : start_of_period(cell);
  };
  const bool are_numbers = number_in(trimmed(cells(0))).has_value();
  bool are_dates = are_numbers;
  for (int64_t sample = 0; sample < table.size(); ++sample) {
    const std::string cell = required_cell(table, cells, sample, column);
    are_dates = are_dates && ends_in_year(cell);
    std::optional<double> time = are_numbers ? number_in(cell) : std::nullopt;
    if (const auto moment = parse_moment(cell, given.value_or(finder.order()));
        moment && !are_numbers)
      time = moment->instant();
    if (!time)
      column.reject(fmt::format("{} has {}, which is not a {}", table.locate(sample, 0),
                                excerpt(cell), are_numbers ? "number" : "date"));
    times.push_back(*time);
  }
  if (are_dates || end_in_short_year(cells, table.size())) {
    column.reject(
        fmt::format("its numbers, such as {}, seem to end in a year, so their order is not that of "
                    "time; write them as in 2022-06-27",
                    excerpt(cells(0))));
  }
  if (have_unpadded_months(cells, table.size()))
    column.reject("its months lack a zero in front, as in 2008.2; write them as in 2008-02-01");
  return times;
}

/// Evaluates on the samples from one place in time's order up to another, and trains on the earlier
/// ones. Equal times stay together.
std::vector<Part> cut_in_time(const std::vector<double>& times, int64_t first, int64_t end) {
  std::vector<double> sorted = times;
  std::ranges::sort(sorted);
  sorted.push_back(HUGE_VAL);
  std::vector<Part> parts;
  for (const double time : times)
    parts.push_back(time < sorted[first] ? Part::training
                    : time < sorted[end] ? Part::evaluation
                                         : Part::unused);
  return parts;
}

std::vector<Part> parts_in_time(const Dataset& whole, const Setting& data, double fraction) {
  const Setting& split = data["split"];
  const int64_t samples = whole.size();
  const std::vector<int64_t> places =
      split["column"].is_null() ? groups_of(whole, {}) : std::vector<int64_t>();
  const std::vector<double> times = places.empty()
                                        ? times_of(whole, split["column"], data["train"])
                                        : std::vector<double>(places.begin(), places.end());
  if (split["folds"].is_null())
    return cut_in_time(times, samples - std::llround(fraction * static_cast<double>(samples)),
                       samples);
  const int64_t folds = split["folds"].integer();
  const int64_t block = samples / (folds + 1);
  const int64_t first = samples - ((folds - split["fold"].integer()) * block);
  return cut_in_time(times, first, first + block);
}

/// Pooling may have set aside all of a small class. One that has a single sample is left to chance.
void keep_one_of_each(const std::vector<int64_t>& strata, std::vector<Part>& parts) {
  const std::vector<double> totals = sizes_of_strata(strata);
  std::vector<double> set_aside(totals.size());
  for (size_t sample = 0; sample < parts.size(); ++sample) {
    const double total = totals[strata[sample]];
    if (parts[sample] == Part::evaluation && ++set_aside[strata[sample]] == total && total > 1)
      parts[sample] = Part::training;
  }
}

/// With only one of two classes on a side, nothing could be learnt or measured there.
void require_both_classes(const std::vector<int64_t>& strata, const std::vector<Part>& parts,
                          const Setting& split) {
  std::map<int64_t, std::set<Part>> sides;
  for (size_t sample = 0; sample < parts.size(); ++sample)
    sides[strata[sample]].insert(parts[sample]);
  for (const auto& [stratum, own] : sides) {
    if (sides.size() != 2 || (own.contains(Part::training) && own.contains(Part::evaluation)))
      continue;
    split.reject(fmt::format(
        "all {} samples of one of the two classes fall on one side; take fewer folds, a larger "
        "data.eval_fraction, or another kind of split",
        std::ranges::count(strata, stratum)));
  }
}

void check_split(const Dataset& whole, const Setting& data) {
  const Setting& split = data["split"];
  const bool has_folds = !split["folds"].is_null();
  if (!data["eval"].is_null())
    split.reject(
        "it sets samples aside for evaluation, and data.eval has others; keep one of them");
  if (has_folds && !data["eval_fraction"].is_null())
    split["folds"].reject("a fold is a fraction of its own; remove data.eval_fraction");
  if (split["fold"].integer() >= (has_folds ? split["folds"].integer() : 1))
    split["fold"].reject("folds count from 0, so it must be less than 'folds'");
  if (whole.is_stream())
    split.reject(
        "one long text has no samples to deal; use data.eval_fraction, which takes its end");
  if (split["by"].is("group") && split["column"].is_null())
    split.reject("name the 'column' that says each row's group");
  if (!split["by"].is("group") && !split["by"].is("time") && !split["column"].is_null())
    split["column"].reject("only a split by group or by time has one; set 'by'");
}

}  // namespace

Option split_options() {
  using namespace option;  // Every line here is a declaration.
  return section("split",
                 "How samples of `train` are set aside for evaluation: `eval_fraction` of them, by "
                 "default 0.1, or one fold.",
                 {choice("by",
                         "`stratified` keeps the classes' shares, `group` also keeps each group on "
                         "one side, and `time` evaluates on later samples than it trains on.",
                         {"random", "stratified", "group", "time"})
                      .defaults_to("random"),
                  text("column", "A table's column with each row's group or time.")
                      .defaults_to(nullptr),
                  integer("folds", "For k-fold cross-validation.")
                      .defaults_to(nullptr)
                      .at_least(2)
                      .at_most(1000),
                  integer("fold", "The one to evaluate on, from 0.").defaults_to(0).at_least(0)})
      .defaults_to(nullptr);
}

std::vector<Part> assign_parts(const Dataset& whole, const Setting& data) {
  check_split(whole, data);
  const Setting& split = data["split"];
  const double fraction =
      data["eval_fraction"].is_null() ? kUsualFraction : data["eval_fraction"].real();
  std::vector<Part> parts;
  if (split["by"].is("time")) {
    parts = parts_in_time(whole, data, fraction);
    if (const std::vector<int64_t> strata = strata_of(whole); !strata.empty())
      require_both_classes(strata, parts, split);
  } else {
    std::vector<int64_t> strata =
        split["by"].is("random") ? std::vector<int64_t>() : strata_of(whole);
    if (strata.empty() && split["by"].is("stratified"))
      split["by"].reject(
          "the targets are not a class, a set of labels or one number; use 'random'");
    strata.resize(whole.size());
    const Setting& folds = split["folds"];
    const std::vector<int64_t> dealt =
        folds.is_null() ? with_small_ones_pooled(strata, fraction) : strata;
    const std::vector<double> totals = sizes_of_strata(dealt);
    const FoldShares shares =
        folds.is_null() ? shares_of_fraction(totals, fraction)
                        : FoldShares(folds.integer(), std::vector<double>(totals.size(), 1));
    for (const size_t fold : deal(groups_of(whole, split["column"]), dealt, shares))
      parts.push_back(std::cmp_equal(fold, split["fold"].integer()) ? Part::evaluation
                                                                    : Part::training);
    if (split["by"].is("stratified")) keep_one_of_each(strata, parts);
    require_both_classes(strata, parts, split);
  }
  for (const auto& [part, use] :
       {std::pair(Part::training, "training"), {Part::evaluation, "evaluation"}}) {
    if (std::ranges::count(parts, part) == 0)
      split.reject(
          fmt::format("it leaves none of {} samples for {}; there are too few of them, or of their "
                      "groups or times",
                      whole.size(), use));
  }
  return parts;
}

std::vector<int64_t> strata_of(const Dataset& dataset) {
  const Field& target = dataset.fields()[stratified_field(dataset)];
  if (target.role != Field::Role::target || target.is_encoded || target.is_packed ||
      target.is_padded || target.type.rank() > 1)
    return {};
  std::vector<double> keys(dataset.size());
  if (target.type.count() == 1) {
    for_each_target(dataset, [&](int64_t sample, const std::vector<double>& value) {
      keys[sample] = std::isfinite(value[0]) ? value[0] : 0;
    });
  } else {
    keys = rarest_labels(dataset);
  }
  std::vector<double> bounds = keys;
  std::ranges::sort(bounds);
  std::vector<double> deciles;
  for (size_t i = 0; i < 10 && !keys.empty(); ++i)
    deciles.push_back(bounds[i * bounds.size() / 10]);
  bounds.erase(std::ranges::unique(bounds).begin(), bounds.end());
  if (is_quantity(target, bounds)) bounds = deciles;
  std::vector<int64_t> strata;
  for (const double key : keys)
    strata.push_back(std::ranges::upper_bound(bounds, key) - bounds.begin() - 1);
  return strata;
}

std::shared_ptr<const Dataset> balanced(std::shared_ptr<const Dataset> dataset,
                                        const Setting& blamed) {
  constexpr size_t kMostGrowth = 100;
  const std::vector<int64_t> strata = strata_of(*dataset);
  if (strata.empty()) blamed.reject("the targets are not a class or a set of labels");
  std::map<int64_t, std::vector<int64_t>> members;
  size_t largest = 0;
  for (int64_t sample = 0; sample < dataset->size(); ++sample) {
    members[strata[sample]].push_back(sample);
    largest = std::max(largest, members[strata[sample]].size());
  }
  if (largest * members.size() > kMostGrowth * strata.size())
    blamed.reject(
        fmt::format("an epoch would be over {} times as long; merge the rarest classes, or use the "
                    "loss's class_weights",
                    kMostGrowth));
  std::vector<int64_t> samples;
  for (size_t turn = 0; turn < largest; ++turn) {
    for (const auto& [stratum, own] : members) samples.push_back(own[turn % own.size()]);
  }
  return selection(std::move(dataset), std::move(samples));
}

}  // namespace tutti
