#pragma once

// What `image_folder` and `image_pairs` share: listing folders, and an image to a file.

#include <functional>

#include "io/data/formats/images/image_dataset.h"

namespace tutti {

/// What is in a folder but not hidden, in byte order.
std::vector<std::filesystem::directory_entry> entries_of(const std::filesystem::path& folder);
bool is_folder(const std::filesystem::directory_entry& entry);
/// Whether a file has an image's extension, or begins as one. Any other is counted in `remarks`,
/// unless it is a note or a list, such as datasets come with.
bool is_image(const std::filesystem::path& path, Remarks& remarks);
/// Visits the images in and below a folder, by their paths after `prefix`.
void walk_images(const std::filesystem::path& folder, const std::string& prefix, Remarks& remarks,
                 const std::function<void(const std::string&)>& visit, int depth = 0);
/// Up to `limit` bytes. Throws a `BadSample` if the file is missing, or no regular one.
std::string read_image_file(const std::filesystem::path& path,
                            int64_t limit = Image::kMaxFileBytes);

bool is_bad_image_file(const std::filesystem::path& path);

/// Its index has names that each end in a zero byte, and for each field a column of where they are.
class ImageFiles : public ImageDataset {
 public:
  int64_t size() const final { return std::ssize(index_->columns[0]); }
  std::string locate(int64_t sample, size_t field) const final {
    return path_of(sample, std::min(field, roots_.size() - 1));
  }
  /// It covers all the names, and the first bytes of a few files.
  std::string fingerprint() const final;
  FileList files() const final;
  Remarks remarks() const final { return index_->remarks; }

 protected:
  /// Takes the key of each field's folder.
  ImageFiles(const Setting& settings, const Opening& opening, const std::vector<Setting>& folders,
             const std::function<std::string()>& stamp, const std::function<Index()>& list);
  explicit ImageFiles(Index index) : roots_(1), index_(std::make_shared<Index>(std::move(index))) {}

  const Index& index() const { return *index_; }
  static void add_name(Index& index, size_t field, const std::string& name) {
    index.columns[field].push_back(std::ssize(index.text));
    index.text.append(name).push_back('\0');
  }

 private:
  std::string image_file(int64_t sample, int64_t limit) const final {
    return read_image_file(path_of(sample, 0), limit);
  }
  std::filesystem::path path_of(int64_t sample, size_t field) const {
    return roots_[field] / &index_->text[index_->columns[field][sample]];
  }

  std::vector<std::filesystem::path> roots_;
  std::shared_ptr<const Index> index_;
};

}  // namespace tutti
