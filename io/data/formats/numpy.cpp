// `npy` and `npz`: what `numpy.save` and `numpy.savez` write.

#include <fmt/format.h>

#include <cstring>

#include "io/data/dataset/setting_json.h"
#include "io/data/formats/built_in.h"
#include "io/data/sources/archive_reader.h"
#include "io/data/sources/npy.h"

namespace tutti {
namespace {

constexpr int64_t kMaxUnpackedBytes = int64_t{4} << 30;

SharedBytes unpack(ArchiveReader& reader, std::string_view piece, int64_t size) {
  if (size > kMaxUnpackedBytes) {
    throw InputError(fmt::format(
        "a compressed array may unpack to at most {} GiB; save it with numpy.savez, which does not "
        "compress",
        kMaxUnpackedBytes >> 30));
  }
  return make_bytes(size, [&](char* out) {
    for (; !piece.empty() && std::ssize(piece) <= size; piece = reader.read_piece()) {
      out = std::ranges::copy(piece, out).out;
      size -= std::ssize(piece);
    }
    if (size != 0 || !piece.empty()) throw InputError("the archive is damaged; save it again");
  });
}

/// An array that is not compressed stays where it is mapped.
StoredArray read_member(const std::filesystem::path& path, const std::string& name) {
  const MappedFile file = map_data_file(path);
  ArchiveReader reader = ArchiveReader::zip(file.bytes.view());
  std::vector<std::string> others;
  while (const std::optional<ArchiveReader::Member> member = reader.next()) {
    if (member->name != name + ".npy") {
      others.push_back(std::filesystem::path(member->name).replace_extension());
      continue;
    }
    const std::string_view piece = reader.read_piece();
    const std::string_view whole = file.bytes.view();
    if (std::ssize(piece) != member->size || std::less()(piece.begin(), whole.begin()) ||
        std::less()(whole.end(), piece.end())) {
      return parse_npy(unpack(reader, piece, member->size));
    }
    const char* first = piece.data();
    reader.read_piece();  // At the end, its checksum is compared.
    StoredArray array = parse_npy({.memory = {file.bytes.memory, first}, .size = piece.size()});
    array.is_cut = file.is_cut;
    return array;
  }
  throw InputError(
      fmt::format("it has no array '{}', but {}", name,
                  others.empty() ? "nothing" : fmt::to_string(fmt::join(others, ", "))));
}

/// Calls `add` with each field that a key names, and its own setting.
void for_each_field(const Setting& key, const Field& lone,
                    const std::function<void(const Field&, const Setting&)>& add) {
  if (key.kind() == Setting::Kind::scalar) return add(lone, key);
  for (size_t i = 0; i < key.items().size(); ++i) {
    const Setting& item = key.items()[i];
    add({.name = key.keys().empty() ? item.text() : key.keys()[i], .role = lone.role}, item);
  }
}

class NumpyArrays : public ArrayDataset {
 public:
  Setting fitted() const override { return fitted_; }

 protected:
  /// A model that computes its own loss gets the rows without a target too, and so does any other
  /// data for it.
  void settle_unlabelled(const Setting& settings, const Opening& opening) {
    if (opening.version == 1 || !opening.reads_targets) return;
    const std::vector<int64_t> rows = unlabelled_rows();
    const Setting* trained = opening.fitted(settings);
    const bool keeps_them = opening.takes_nan_targets ||
                            (trained != nullptr && trained->find("keeps_unlabelled") != nullptr);
    if (!keeps_them) leave_out_unlabelled(rows);
    if (keeps_them && !rows.empty()) record("keeps_unlabelled", true);
  }

  void record(std::string key, Setting value) {
    if (fitted_.is_null()) fitted_ = Setting::map();
    fitted_.set(std::move(key), std::move(value));
  }

 private:
  Setting fitted_;
};

class Npy final : public NumpyArrays {
 public:
  Npy(const Setting& settings, const Opening& opening) {
    const auto add_file = [&](const Field& field, const Setting& file) {
      add(field, file, read_npy);
    };
    for_each_field(settings["inputs"], {.name = "input"}, add_file);
    for_each_field(settings["targets"], {.name = "target", .role = Field::Role::target}, add_file);
    settle_unlabelled(settings, opening);
  }
};

class Npz final : public NumpyArrays {
 public:
  Npz(const Setting& settings, const Opening& opening) {
    const Setting* trained = opening.fitted(settings);
    const Setting& names = trained != nullptr && settings["inputs"].is_null() ? *trained : settings;
    if (names["inputs"].is_null())
      settings.reject("say which array the model takes, as in 'inputs: x'");
    for (const char* key : {"inputs", "targets"}) record(key, names[key]);
    const auto add_member = [&](const Field& field, const Setting& name) {
      add(field, settings["path"],
          [&](const std::filesystem::path& path) { return read_member(path, name.text()); });
    };
    for_each_field(names["inputs"], {.name = "input"}, add_member);
    if (opening.reads_targets)
      for_each_field(names["targets"], {.name = "target", .role = Field::Role::target}, add_member);
    settle_unlabelled(settings, opening);
  }
};

}  // namespace

void add_numpy_formats(DataFormats& formats) {
  using namespace option;  // Every line here is a declaration.
  const auto files = [](std::string name, std::string help) {
    return either(std::move(name), std::move(help), {path(), named({}, {}, path()).at_least(1)});
  };
  formats.add(
      {"npy",
       "NumPy arrays whose first axis counts the samples. They reach the model as they are stored.",
       {files("inputs", "One array, or one for each input's name."),
        files("targets", "One array, or one for each target's name.").defaults_to(nullptr)}},
      construct<Npy>);
  const auto members = [](std::string name) {
    return either(std::move(name), "An array's name, a list of them, or one for each field's name.",
                  {text(), list({}, {}, text()).at_least(1), named({}, {}, text()).at_least(1)})
        .defaults_to(nullptr);
  };
  formats.add({"npz",
               "The same, from one archive of them.",
               {path("path", "The archive."), members("inputs"), members("targets")}},
              construct<Npz>);
}

}  // namespace tutti
