// Lines of "LABEL INDEX:VALUE INDEX:VALUE ...", as LIBSVM and scikit-learn write them.

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "io/data/dataset/labels.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/tables/row_dataset.h"
#include "io/data/sources/file_set.h"

namespace tutti {
namespace {

constexpr int64_t kMaxFeatures = int64_t{1} << 33;
constexpr int64_t kMaxDenseFeatures = int64_t{1} << 24;
constexpr int64_t kMaxEntries = int64_t{1} << 20;
constexpr uint64_t kShortestBucket = 8;

std::string_view without_comment(std::string_view text) {
  return trimmed(text.substr(0, text.find('#')));
}

std::string_view take_word(std::string_view& text) {
  const auto* end = std::ranges::find_if(text, [](char c) { return c == ' ' || c == '\t'; });
  const std::string_view word(text.begin(), end);
  text = trimmed(text.substr(word.size()));
  return word;
}

std::string_view first_word(std::string_view text) {
  text = without_comment(text);
  return take_word(text);
}

/// Calls `visit` with each index and value, and returns the label if there is one.
std::optional<double> parse_row(std::string_view text, const auto& visit) {
  text = without_comment(text);
  std::optional<double> label;
  int64_t entries = 0;
  for (bool is_first = true; !text.empty(); is_first = false) {
    const std::string_view word = take_word(text);
    const size_t colon = word.find(':');
    if (is_first && colon == std::string_view::npos) {
      label = parse_number(word);
      if (!label) {
        throw BadSample(
            fmt::format("the label {} is not a number{}", excerpt(word),
                        lists_numbers(word) ? " but several; save them as arrays" : ""));
      }
      continue;
    }
    if (word.starts_with("qid:")) continue;
    int64_t feature = -1;
    const char* end = std::from_chars(word.begin(), word.end(), feature).ptr;
    const std::optional<double> value = parse_number(word.substr(colon + 1));
    if (!value || feature < 0 || static_cast<size_t>(end - word.begin()) != colon)
      throw BadSample(fmt::format("expected INDEX:VALUE, as in 3:0.5, not {}", excerpt(word)));
    if (feature >= kMaxFeatures || ++entries > kMaxEntries)
      throw BadSample("a row may have at most 2^20 entries, with indices below 2^33");
    visit(feature, *value);
  }
  return label;
}

class LibSvm final : public RowDataset {
 public:
  LibSvm(const Setting& settings, const Opening& opening)
      : RowDataset(settings["path"]), reads_targets_(opening.reads_targets) {
    set_index(opening.index(
        settings, [&] { return source().stamp(); }, [&] { return scan(settings, opening); }));
    const Setting* trained = opening.fitted(settings);
    fitted_ = trained != nullptr ? *trained : fit(settings);
    first_feature_ = fitted_["first_feature"].integer();
    features_ = fitted_["features"].integer();
    is_sparse_ = fitted_["sparse"].flag();
    are_signs_ = fitted_["signs"].flag();
    length_ = fitted_["length"].integer();
    if (!is_sparse_ && features_ > kMaxDenseFeatures) {
      settings.reject(
          fmt::format("{} features are too many to make dense; set 'sparse: true'", features_));
    }
    fields_ = {dense_field("input", features_, opening)};
    if (is_sparse_) {
      fields_ = {{.name = "indices",
                  .type = {DType::int64, {length_}},
                  .classes = features_,
                  .is_padded = true},
                 {.name = "values", .type = {DType::float32, {length_}}, .is_padded = true}};
    }
    if (reads_targets_) fields_.push_back(target());
  }

  const Fields& fields() const override { return fields_; }
  int64_t padded_length(int64_t sample) const override {
    return std::min(bucket(index().columns[kEntries][sample]), length_);
  }
  Setting fitted() const override { return fitted_; }
  std::vector<Substitution> substitutions(int64_t sample) const override {
    std::vector<Substitution> unseen;
    parse_row(row(index(), sample), [&](int64_t feature, double value) {
      if (!knows(feature))
        unseen.push_back(
            {Substitution::Cause::unseen, std::to_string(feature), fmt::format("{}", value)});
    });
    return unseen;
  }

 private:
  static constexpr size_t kEntries = own_columns;

  static int64_t bucket(int64_t count) {
    return static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(count, kShortestBucket)));
  }

  bool knows(int64_t feature) const {
    return feature >= first_feature_ && feature - first_feature_ < features_;
  }

  Index scan(const Setting& settings, const Opening& opening) {
    Index index{.columns = std::vector<std::vector<int64_t>>(kEntries + 1)};
    int64_t least = 1;
    int64_t greatest = 0;
    NumericTargets targets;
    bool are_signs = true;
    std::array<std::string, 2> signs{"-1", "1"};
    const Setting* trained = opening.fitted(settings);
    if (trained != nullptr) {
      first_feature_ = (*trained)["first_feature"].integer();
      features_ = (*trained)["features"].integer();
    }
    // A training set that follows a model's record has more words in its name.
    const char* unseen = settings.name().starts_with("data.train ")
                             ? "rows with a feature that the model lacks, which only 'model.refit: "
                               "true' with a new first layer would read"
                             : "rows with a feature that training did not see";
    for (size_t file = 0; file < source().count(); ++file) {
      LineReader lines(source(), file, settings["path"]);
      while (const std::optional<std::string_view> text = lines.next()) {
        if (without_comment(*text).empty()) continue;
        add_row(index, lines.position() - std::ssize(*text), lines.position(), lines.number());
        int64_t& count = index.columns[kEntries].emplace_back();
        try {
          bool has_unseen = false;
          const double label = require_label(parse_row(*text, [&](int64_t feature, double) {
            has_unseen = has_unseen || (trained != nullptr && !knows(feature));
            least = std::min(least, feature);
            greatest = std::max(greatest, feature);
            ++count;
          }));
          if (has_unseen) tally(index.remarks, unseen, place(file, lines.number()));
          if (!reads_targets_) continue;
          if (trained != nullptr && (*trained)["signs"].flag() && std::abs(label) != 1 &&
              label != 0)
            throw BadSample(
                fmt::format("its label is {}, and the training set's were -1 and 1", label));
          targets.add(label, first_word(*text));
          are_signs = are_signs && std::abs(label) == 1;
          if (are_signs) signs[label > 0 ? 1 : 0] = first_word(*text);
        } catch (const BadSample& fault) {
          opening.tolerate(place(file, lines.number()), fault);
        }
      }
    }
    if (index.columns[kEntries].empty()) settings["path"].reject("these files hold no rows");
    index.facts = Setting::map(
        {{"least", least},
         {"greatest", greatest},
         {"signs", are_signs},
         {"spellings", are_signs ? Setting::list({signs[0], signs[1]}) : targets.spellings()},
         {"classes", targets.classes()}});
    return index;
  }

  Setting fit(const Setting& settings) const {
    const Setting& facts = index().facts;
    const int64_t first = facts["least"].integer();
    const int64_t seen = std::max<int64_t>(facts["greatest"].integer() - first + 1, 1);
    const Setting& given = settings["features"];
    if (!given.is_null() && given.integer() < seen)
      given.reject(fmt::format("the data has {}; raise it, or leave it out", seen));
    // Other data for the same model may have longer rows, and only lengths in use cost anything.
    const int64_t longest = bucket(std::ranges::max(index().columns[kEntries]));
    return Setting::map({{"first_feature", first},
                         {"features", given.is_null() ? seen : given.integer()},
                         {"sparse", settings["sparse"].flag()},
                         {"length", std::min(4 * longest, kMaxEntries)},
                         {"signs", facts["signs"]},
                         {"whole", !facts["classes"].is_null()}});
  }

  Field target() const {
    const Setting& spellings = index().facts["spellings"];
    if (are_signs_) {
      Field field = numeric_target(2);
      for (const Setting& sign : spellings.items())
        field.spellings.emplace(field.spellings.size(), sign.text());
      return field;
    }
    if (!fitted_["whole"].flag()) return numeric_target(nullptr);
    const Setting& classes = index().facts["classes"];
    return numeric_target(classes.is_null() ? Setting(INT32_MAX) : classes, spellings);
  }

  double require_label(std::optional<double> label) const {
    if (reads_targets_ && !label) throw BadSample("the row has no label");
    return label.value_or(0);
  }

  // A feature that the training set lacks has no weights, and is left out.
  void read_row(int64_t /*sample*/, std::string_view text,
                std::span<std::byte* const> out) const override {
    fields_[0].is_downcast ? write_row<double>(text, out) : write_row<float>(text, out);
  }

  template <typename Real>
  void write_row(std::string_view text, std::span<std::byte* const> out) const {
    auto* indices = is_sparse_ ? reinterpret_cast<int64_t*>(out[0]) : nullptr;
    auto* values = reinterpret_cast<Real*>(out[is_sparse_ ? 1 : 0]);
    if (indices != nullptr) std::fill_n(indices, length_, 0);
    if (values != nullptr) std::fill_n(values, is_sparse_ ? length_ : features_, 0);
    int64_t count = 0;
    const double label = require_label(parse_row(text, [&](int64_t feature, double value) {
      if (!knows(feature)) return;
      feature -= first_feature_;
      if (is_sparse_ && count == length_)
        throw BadSample(fmt::format("the model takes at most {} entries a row", length_));
      if (indices != nullptr) indices[count] = feature;
      if (values != nullptr) values[is_sparse_ ? count : feature] += static_cast<Real>(value);
      ++count;
    }));
    if (reads_targets_ && out.back() != nullptr)
      write_target(fields_.back(), are_signs_ && label == -1 ? 0 : label, out.back());
  }

  bool reads_targets_;
  Setting fitted_;
  int64_t first_feature_ = 0;
  int64_t features_ = 0;
  int64_t length_;
  bool is_sparse_;
  bool are_signs_;
  Fields fields_;
};

}  // namespace

void add_libsvm_format(DataFormats& formats) {
  formats.add(
      {"libsvm",
       "Lines of `LABEL INDEX:VALUE ...`. The labels -1 and +1 become the classes 0 and 1.",
       {file_set_option(),
        option::integer("features",
                        "The number of features. By default, as many as the files have.")
            .defaults_to(nullptr)
            .at_least(1)
            .at_most(kMaxFeatures),
        option::flag("sparse", "Gives the model `indices` and `values` instead of a dense row.")
            .defaults_to(false)},
       FormatTraits{.parses_samples = true}},
      construct<LibSvm>);
}

}  // namespace tutti
