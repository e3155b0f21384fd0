// Moving data between memory and a file's view.
#pragma once

#include "io/collective.hpp"
#include "io/file.hpp"

namespace vb::io {

// One rank's part of a call: `data`, in the file's representation, and the byte of the view where it begins.
struct FileAccess {
  File& file;
  Count from;
  dtype::Buffer data;
  bool writing;
  Collective* collective = nullptr;
};

// These return the bytes that were moved, which fall short only for a read at the end of the file.
Count access_independently(const FileAccess& access);
Count access_collectively(const FileAccess& access);
// Whether a collective call needs the other ranks at all. All get the same answer.
bool may_aggregate(const File& file, bool writing);
// Whether the views alone show that it would gain nothing. All get the same answer.
bool rules_out_aggregation(const File& file, bool writing);

// In atomic mode, keeps conflicting accesses away from `size` bytes of the view for its scope.
class AtomicScope {
 public:
  AtomicScope(File& file, Count from, Count size, bool writing);
  explicit AtomicScope(File& file);  // For reading all of the file.

 private:
  void lock(File& file, Count first, Count end, bool exclusive);
  std::unique_lock<std::mutex> threads_;
  std::optional<Storage::Lock> lock_;
  std::optional<File::TicketLock> ticket_;
};

// The size in bytes. In atomic mode it reflects each write wholly or not at all.
Count file_size(File& file);

}  // namespace vb::io
