#pragma once

// The map-style dataset interface that every data format implements, and the registry of those
// formats.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"
#include "core/base/shape.h"
#include "core/options/registry.h"
#include "io/data/dataset/index.h"
#include "io/data/dataset/preparation.h"
#include "io/data/image/image.h"

#pragma GCC visibility push(default)
namespace tutti {

/// One named tensor that every sample has.
struct Field {
  enum class Role : uint8_t {
    input,
    target,
    /// For mixup and CutMix, the partner's targets, and then its weight in the mixture.
    mixture,
  };

  std::string name;
  Role role = Role::input;
  TensorType type;  ///< Of one sample, so without a batch axis.
  /// Whether this is an image as decoders give it: [H, W, C] before `to_tensor`, in uint8 or,
  /// for more than 8 bits, in float32 from 0 to 1.
  bool is_pixels = false;
  /// Where the format itself keeps every value in [0, classes).
  std::optional<int64_t> classes;
  /// For one int64 label, what the classes are called, if the format names them.
  std::vector<std::string> class_names;
  /// Whether the first axis is a sequence that ends in padding, of which a batch may have less.
  bool is_padded = false;
  /// Whether this is int64[H, W], with a label for each pixel of the first input.
  bool is_mask = false;
  /// Whether these pixels or this mask come from `Dataset::image`. H and W are then those of most
  /// samples, or 0 if they vary.
  bool is_encoded = false;
  Scale scale;
  /// Where labels are class numbers, those that the data writes otherwise, such as "01" or "1.0".
  std::map<int64_t, std::string> spellings;
  /// Whether this is float64 only until it is normalized. The model gets float32.
  bool is_downcast = false;
  /// Of padded tokens, the one that stands for padding, if no text needs it as a word.
  std::optional<int64_t> padding;
  bool pads_in_front = false;  ///< Whether the sequence begins with its padding instead.
  /// Whether a sample has only `Dataset::token_count` elements, and a batch has its samples end to
  /// end in one row. See dealer.h.
  bool is_packed = false;
  /// The columns that are sines and cosines. They have a fit scale, however little they vary.
  std::vector<int64_t> periodic;

  bool operator==(const Field&) const = default;
};
using Fields = std::vector<Field>;

/// The name of an input whose numbers are rows of a table of embeddings, with `classes` rows. Any
/// model takes it: the embeddings are joined to the end of its first input.
inline constexpr const char* kCategoriesField = "categories";

/// "input: float32[1, 28, 28], target: int64[]"
std::string to_string(const Fields& fields);
/// Whether one model takes both: they have the same types, but for the length of what is padded.
bool fit_alike(const Field& a, const Field& b);
/// Those of the first field that has any.
std::vector<std::string> class_names(const Fields& fields);
Scale target_scale(const Fields& fields);

/// The class that a label stands for by itself, if it is a whole number and not negative.
std::optional<int64_t> as_class_number(std::string_view label);

/// A value in a sample for which the model was given something else.
struct Substitution {
  enum class Cause : bool { missing, unseen };

  Cause cause;
  std::string column;
  std::string value;  ///< As it is written.
};

/// Paths that are made on demand, since there may be millions.
struct FileList {
  int64_t count = 0;
  std::function<std::filesystem::path(int64_t)> path;
  /// Whether a file is one bad sample, which may be mended without making other data of the set.
  std::function<bool(int64_t)> is_bad = [](int64_t) { return false; };
};

/// At least one sample, each to be read by its index, from any number of threads at once. A format
/// needs only the first five members.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  /// At least one input, and then the targets.
  virtual const Fields& fields() const = 0;
  /// Writes one field of one sample, in row-major order. A `BadSample` says where it is.
  virtual void read(int64_t sample, size_t field, std::byte* out) const = 0;
  /// A short text that changes with the content, but not with where that is stored. It is cheap for
  /// data of any size, so of a large file it sees only parts. `files` covers the rest.
  virtual std::string fingerprint() const = 0;
  /// Where to find a sample's field, for a message: "/data/y.npy, sample 17".
  virtual std::string locate(int64_t sample, size_t field) const = 0;

  /// Reads each field whose address is not null, for a format that parses them together.
  virtual void read_fields(int64_t sample, std::span<std::byte* const> out) const;
  /// Takes the place of `read` for a field that `is_encoded`. Its caller says where a fault is.
  virtual Image image(int64_t sample, size_t field) const;
  /// Where fields are padded, the length that a batch with this sample must have at least. Each
  /// different one costs a compiled program, so there should be few.
  virtual int64_t padded_length(int64_t /*sample*/) const { return 0; }
  /// If it is text, a sample's tokens without any padding.
  virtual int64_t token_count(int64_t /*sample*/) const { return 0; }
  /// If its words have labels, where each one's first token is, or -1 if that was cut off.
  virtual std::vector<int64_t> word_starts(int64_t /*sample*/) const { return {}; }
  /// Whether each sample goes on where the one before it ends.
  virtual bool is_stream() const { return false; }
  /// Whether a sample is a later piece of the same document as the one before it.
  virtual bool continues(int64_t /*sample*/) const { return false; }
  /// Where labels are text, a sample's as it is written. It is the last field.
  virtual std::optional<std::string_view> label_text(int64_t /*sample*/) const {
    return std::nullopt;
  }
  /// For a mask that `is_encoded`: each label that occurs, and one place where it does.
  virtual std::map<int64_t, std::string> mask_labels() const { return {}; }
  /// What it has learnt from its samples, which other data for the same model must be read with.
  /// `tutti predict` opens its files as `path`, with the keys in any member "settings".
  virtual Setting fitted() const { return {}; }
  /// Every file that samples come from, in an order that does not depend on where they are stored.
  /// A run stops, and does not resume, if one of them changes. The list is valid as long as this
  /// is.
  virtual FileList files() const { return {}; }
  virtual Remarks remarks() const { return {}; }
  /// Gives a sample's cell as it is written. It is valid as long as the dataset is.
  using ColumnReader = std::function<std::string(int64_t sample)>;
  /// Any column of a table. Throws an `InputError` if there is none of that name.
  virtual ColumnReader column(const std::string& name) const;
  /// What `tutti predict` is to say of a sample.
  virtual std::vector<Substitution> substitutions(int64_t /*sample*/) const { return {}; }
};

/// What the model can make of texts.
struct TextLimits {
  std::optional<int64_t> longest;  ///< If it takes any length, the most tokens.
  bool may_pad_in_front = true;
  bool chose_bucket =
      false;  ///< Whether the one bucket is its fixed length, and not the user's wish.
};

/// What a format is told, besides its own settings.
struct Opening {
  /// How the training set was prepared, unless this is it.
  const Preparation* preparation = nullptr;
  /// Whether a sample, of so many, is set aside for evaluation. Nothing is to be fitted to those.
  std::function<bool(int64_t sample, int64_t samples)> is_held_out = [](int64_t, int64_t) {
    return false;
  };
  bool reads_targets = true;  ///< Files to predict on need have none.
  /// Whether a bad sample that indexing finds keeps its place, to fail when it is read.
  bool skips_bad_samples = false;
  Indexes* indexes = nullptr;
  /// Whether the first input is normalized at once, so that it should come with all its digits. A
  /// format that has more than float32 holds then gives a field that `is_downcast`.
  bool wants_float64 = false;
  /// Whether the transforms standardise. They reach only the first input, so a table does that
  /// itself for features beside its images.
  bool standardizes = false;
  int version = kPreparationVersion;  ///< Of the rules to read by.
  TextLimits text_limits;
  bool may_embed = true;           ///< Whether the model can be given a `kCategoriesField`.
  bool takes_nan_targets = false;  ///< Whether it computes its own loss, which may mask them.

  /// The training set's `Dataset::fitted`, or null if this is it, or is of another format.
  const Setting* fitted(const Setting& settings) const;
  /// Calls `make`, unless another rank or an earlier run has already. The `stamp` changes with the
  /// files.
  std::shared_ptr<const Index> index(const Setting& settings,
                                     const std::function<std::string()>& stamp,
                                     const std::function<Index()>& make) const;
  /// Throws the fault with its place, unless bad samples are skipped.
  void tolerate(const std::string& place, const BadSample& fault) const;
};

/// The traits of an entry of `data_formats()`.
struct FormatTraits {
  /// Whether its samples are decoded or parsed, which takes time and may find one bad. Loader
  /// threads then work ahead by default.
  bool parses_samples = false;
  /// Whether it is one long sequence of tokens, on which the default task is language modelling.
  bool is_token_stream = false;
  /// The task that its samples are for, if their fields are packed.
  const char* packed_task = nullptr;
  /// Whether it has the keys of `csv`, and so reads what any such format has fitted.
  bool is_table = false;
  /// What `data.eval` takes from `data.train`: the keys that nothing fitted stands for, and without
  /// which its files would still be read, but otherwise.
  std::vector<const char*> inherited_keys;
};

using DataFormats = Registry<Dataset, const Opening&>;
/// The choices for the key `format`.
DataFormats& data_formats();
/// Whether the format of that name, which may be unknown, `is_table`.
bool is_table_format(const std::string& name);

/// As `Dataset::read`, but returns false for a bad sample, which is left to `data.on_error`.
bool read_if_valid(const Dataset& dataset, int64_t sample, size_t field, std::byte* out);
/// Throws an `InputError` that tells white's `fate`, if `mask_labels` are only 0 and 255.
void refuse_black_and_white(const std::map<int64_t, std::string>& labels, std::string_view fate);

/// What a field's numbers stand for, in a message.
enum class Numbering : bool { classes, tokens };

/// Throws an `InputError` with the file, sample and value of the first element of a field that is
/// neither in [0, classes) nor `ignored`. It throws one too if the field does not hold integers.
void check_labels(const Dataset& dataset, size_t field, int64_t classes,
                  std::optional<int64_t> ignored = std::nullopt,
                  Numbering numbering = Numbering::classes);
/// The same for the first that is neither from `least` to 1 nor `ignored`, in a field of any type.
void check_unit_range(const Dataset& dataset, size_t field, double least,
                      std::optional<int64_t> ignored = std::nullopt);
/// The same for the first row along a field's last axis that is not a single 1 among zeros.
void check_one_hot(const Dataset& dataset, size_t field);

}  // namespace tutti
#pragma GCC visibility pop
