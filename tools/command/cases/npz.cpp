// .npz archives, on miniz. Stored entries stay in the file's mapping; deflated ones are inflated
// only after their own header has been found to agree with the size that they claim.

#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES
#include <miniz.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <set>
#include <vector>

#include "cases/formats.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

constexpr std::string_view kEntrySuffix = ".npy";
constexpr uint64_t kBestDeflateRatio = 1032;

using Entry = mz_zip_archive_file_stat;

class Archive {
 public:
  Archive() = default;
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() { mz_zip_end(&zip); }

  void require(bool succeeded) {
    if (succeeded) return;
    const mz_zip_error error = mz_zip_get_last_error(&zip);
    if (error == MZ_ZIP_ALLOC_FAILED) {
      fail("the zip directory is past the limit of ", kMaxZipDirectoryBytes, " bytes");
    }
    fail("damaged or truncated zip archive: ",
         mz_zip_get_error_string(error == MZ_ZIP_NO_ERROR ? MZ_ZIP_DECOMPRESSION_FAILED : error));
  }

  mz_zip_archive zip{};
};

size_t read_mapping(void* opaque, mz_uint64 offset, void* buffer, size_t count) {
  const Bytes& bytes = *static_cast<const Bytes*>(opaque);
  if (offset >= bytes.size()) return 0;
  const Bytes part = bytes.part(static_cast<size_t>(offset), count);
  part.view.copy(static_cast<char*>(buffer), part.size());
  part.release_pages();
  return part.size();
}

void* reallocate_within_limit(void* /*opaque*/, void* block, size_t items, size_t size) {
  return items > kMaxZipDirectoryBytes / size ? nullptr : std::realloc(block, items * size);
}

/// One pass over an entry's bytes.
class EntryStream {
 public:
  EntryStream(Archive& archive, const Entry& entry)
      : archive_(archive),
        state_(mz_zip_reader_extract_iter_new(&archive.zip, entry.m_file_index, 0),
               mz_zip_reader_extract_iter_free) {
    archive.require(state_ != nullptr);
  }

  /// In the archive. Valid before the first read.
  uint64_t data_offset() const { return state_->cur_file_ofs; }
  Bytes read(size_t size) {
    Bytes bytes = Bytes::allocate(size);
    archive_.require(size == 0 ||
                     mz_zip_reader_extract_iter_read(state_.get(), bytes.writable(), size) == size);
    return bytes;
  }
  /// Verifies the size and the checksum.
  void finish() {
    char extra = 0;
    archive_.require(mz_zip_reader_extract_iter_read(state_.get(), &extra, 1) == 0);
    if (state_->file_crc32 != state_->file_stat.m_crc32) fail("damaged: its CRC-32 is wrong");
    archive_.require(mz_zip_reader_extract_iter_free(state_.release()) != 0);
  }

 private:
  Archive& archive_;
  std::unique_ptr<mz_zip_reader_extract_iter_state, decltype(&mz_zip_reader_extract_iter_free)>
      state_;
};

Bytes whole_entry(Archive& archive, const Entry& entry, const Bytes& file) {
  const auto size = static_cast<size_t>(entry.m_uncomp_size);
  EntryStream stream(archive, entry);
  Bytes bytes;
  if (entry.m_method == MZ_DEFLATED) {
    bytes = stream.read(size);
  } else {
    bytes = file.part(static_cast<size_t>(stream.data_offset()), size);
    for (size_t done = 0; done < size; done += kStreamingChunkBytes) {
      stream.read(std::min(kStreamingChunkBytes, size - done));
    }
  }
  stream.finish();
  return bytes;
}

void check_sizes(const Entry& entry, uint64_t& stored_left, const ReadOptions& options) {
  if (entry.m_is_encrypted != 0) fail("it is encrypted");
  if (entry.m_method != 0 && entry.m_method != MZ_DEFLATED) {
    fail("expected it stored or deflated, got the compression method ", entry.m_method);
  }
  if (entry.m_comp_size > stored_left) fail("damaged: the entries overlap or overrun the file");
  stored_left -= entry.m_comp_size;
  if (entry.m_method == 0 ? entry.m_uncomp_size != entry.m_comp_size
                          : entry.m_uncomp_size / kBestDeflateRatio > entry.m_comp_size) {
    fail("damaged: ", entry.m_comp_size, " bytes cannot hold the ", entry.m_uncomp_size,
         " that it claims");
  }
  if (entry.m_method == 0) return;
  const int64_t total = *options.inflated += static_cast<int64_t>(entry.m_uncomp_size);
  require_within(std::min<int64_t>(options.max_bytes, PTRDIFF_MAX), total, "inflating its ",
                 entry.m_uncomp_size, " bytes makes ", total, " in all");
}

std::string tensor_name(const Entry& entry) {
  std::string name = entry.m_filename;
  if (name.ends_with(kEntrySuffix)) name.resize(name.size() - kEntrySuffix.size());
  return name;
}

/// Those that `options` asks for.
std::vector<Entry> list_entries(Archive& archive, size_t file_size, const ReadOptions& options) {
  const mz_uint count = mz_zip_reader_get_num_files(&archive.zip);
  if (count > kMaxZipEntries) fail(count, " zip entries are past the limit of ", kMaxZipEntries);
  std::vector<Entry> entries;
  for (mz_uint index = 0; index < count; ++index) {
    Entry entry{};
    archive.require(mz_zip_reader_file_stat(&archive.zip, index, &entry) != 0);
    if (std::string_view(entry.m_filename).ends_with("data.pkl")) refuse_pytorch_file();
    if (entry.m_is_directory == 0) entries.push_back(entry);
  }
  if (const std::optional<std::string> sole = sole_entry(texts_of(entries, tensor_name), options)) {
    std::erase_if(entries, [&](const Entry& entry) { return tensor_name(entry) != *sole; });
  }
  uint64_t stored_left = file_size;
  for (const Entry& entry : entries) {
    within("entry " + quote(entry.m_filename), [&] { check_sizes(entry, stored_left, options); });
  }
  return entries;
}

/// Writes stored entries without dates, so that the same tensors give the same bytes.
class Writer {
 public:
  explicit Writer(OutputFile& file) : file_(file) {
    archive_.zip.m_pWrite = write;
    archive_.zip.m_pIO_opaque = this;
    require(mz_zip_writer_init_v2(&archive_.zip, 0, 0));
  }

  void add(std::string_view name, std::string_view header, const Bytes& data) {
    Parts parts{header, data};
    require(mz_zip_writer_add_read_buf_callback(&archive_.zip, concat(name, kEntrySuffix).c_str(),
                                                read, &parts, header.size() + data.size(), nullptr,
                                                nullptr, 0, 0, nullptr, 0, nullptr, 0));
  }
  void finish() { require(mz_zip_writer_finalize_archive(&archive_.zip)); }

 private:
  struct Parts {
    std::string_view header;
    Bytes data;
  };

  static size_t read(void* opaque, mz_uint64 offset, void* buffer, size_t count) {
    Parts& parts = *static_cast<Parts*>(opaque);
    if (offset >= parts.header.size()) {
      return read_mapping(&parts.data, offset - parts.header.size(), buffer, count);
    }
    return parts.header.copy(static_cast<char*>(buffer), count, static_cast<size_t>(offset));
  }
  static size_t write(void* opaque, mz_uint64 /*offset*/, const void* buffer, size_t count) {
    Writer& writer = *static_cast<Writer*>(opaque);
    try {  // No exception may cross the C library.
      writer.file_.write({static_cast<const char*>(buffer), count});
      return count;
    } catch (...) {
      writer.error_ = std::current_exception();
      return 0;
    }
  }
  void require(mz_bool succeeded) {
    if (error_) std::rethrow_exception(error_);
    if (succeeded != 0) return;
    fail("cannot write the archive: ",
         mz_zip_get_error_string(mz_zip_get_last_error(&archive_.zip)));
  }

  OutputFile& file_;
  Archive archive_;
  std::exception_ptr error_;
};

}  // namespace

bool supports_npz() { return true; }

TensorFile parse_npz(const Bytes& bytes, const ReadOptions& options) {
  Bytes source = bytes;
  Archive archive;
  archive.zip.m_pRead = read_mapping;
  archive.zip.m_pIO_opaque = &source;
  archive.zip.m_pRealloc = reallocate_within_limit;
  archive.require(mz_zip_reader_init(&archive.zip, bytes.size(),
                                     MZ_ZIP_FLAG_DO_NOT_SORT_CENTRAL_DIRECTORY) != 0);
  TensorFile file;
  std::set<std::string> seen;
  for (const Entry& entry : list_entries(archive, bytes.size(), options)) {
    const std::string name = tensor_name(entry);
    within("entry " + quote(entry.m_filename), [&] {
      if (!seen.insert(name).second) fail("the name appears twice");
      const auto size = static_cast<size_t>(entry.m_uncomp_size);
      const Bytes start = EntryStream(archive, entry).read(std::min(size, kMaxNpyStartBytes));
      parse_npy({start, size, [&] { return whole_entry(archive, entry, bytes); }}, options, name,
                file);
    });
  }
  return file;
}

void write_npz(OutputFile& file, const TensorFile& contents) {
  Writer writer(file);
  if (!contents.metadata.empty()) writer.add(kMetadataName, npy_metadata(contents.metadata), {});
  for (const auto& [name, array] : contents.tensors) {
    writer.add(name, npy_header(array), array.bytes);
  }
  writer.finish();
}

}  // namespace lastbit::cases
