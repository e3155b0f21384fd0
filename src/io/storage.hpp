// An open file of the operating system. Every failure throws, with the standard's class for its cause.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/object.hpp"
#include "io/striping.hpp"

namespace vb::io {

// On Linux's own disk file systems, and in memory, a file is `local`: another node reaches it only by a
// server.
enum class FileSystem : std::uint8_t { local, nfs, lustre, gpfs, other };

// Parts of a file in ascending order, each with its first offset and its end.
using Ranges = std::vector<std::pair<Count, Count>>;

class Storage {
 public:
  Storage() = default;
  Storage(std::string path, int flags, unsigned permissions);
  // That of the file, or of its folder if it does not exist.
  static FileSystem file_system_at(const std::string& path);
  static void remove(const std::string& path);
  // Makes the NFS client look the path up afresh. It would otherwise trust, for up to a minute, what it has
  // learnt of the names in each folder.
  static void revalidate(const std::string& path);
  // Checks a path that seems absent. It tries to create the file, which no cache can answer, and undoes that.
  static bool exists_on_server(const std::string& path);

  // An NFS client serves reads from its cache, and writes back whole pages, over the bytes that other nodes
  // have written to them. So every access goes to the server, until this says that nobody else writes while
  // the file is open.
  void use_nfs_cache();
  // Without the cache each access costs a round trip, and a short read may change bytes past those that it
  // returns.
  bool uncached() const { return uncached_; }

  bool is_local() const { return file_system_ == FileSystem::local; }
  bool readable() const;
  // Whether it can have a Mapping.
  bool can_map() const { return can_map_; }
  bool is_sparse() const;
  // Whether the options of its mount keep locks from the server, and so from other nodes.
  bool has_local_locks() const;
  Striping striping() const;

  struct Attributes {
    FileSystem file_system;
    bool regular;
    std::uint64_t inode;
    Count size, mtime_seconds, mtime_nanoseconds;
  };
  // An NFS client asks the server for them, unless it has a delegation.
  Attributes attributes() const;

  void write(std::span<const std::byte> data, Count offset) const;
  // Returns how many bytes it read, which falls short only at the end of the file.
  std::size_t read(std::span<std::byte> data, Count offset) const;
  Count size() const;
  void resize(Count size) const;
  void allocate(Count size) const;
  void sync() const;
  void remove_permissions(unsigned bits) const;
  void close();

  // A range of a file in the page cache. A store changes only its own bytes, so it needs no lock. The pages
  // of `used` are made ready first, so that a full disk or a bad sector is an error and not a signal.
  class Mapping {
   public:
    // For writing it extends the file to the last range's end. For reading the file must be as long.
    Mapping(const Storage& storage, const Ranges& used, bool writing);
    // Where byte 0 of the file would lie.
    std::uintptr_t origin() const { return reinterpret_cast<std::uintptr_t>(pages_.get()) - first_; }

   private:
    struct Unmap {
      std::size_t size;
      void operator()(void* pages) const;
    };
    Count first_;
    std::unique_ptr<void, Unmap> pages_;
  };

  // Keeps other processes' and other opens' locks out of a range, for its scope.
  class Lock {
   public:
    // An `end` of 0 stands for all that follows.
    Lock(const Storage& storage, Count first, Count end, bool exclusive);
    // Locks one byte if that is possible at once, and does not throw.
    Lock(const Storage& storage, Count byte, bool writing, std::try_to_lock_t /*tag*/);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();
    bool held() const { return held_; }

   private:
    int file_;
    Count first_, length_;
    bool held_ = true;
  };
  bool locked_by_other(Count byte) const;

 private:
  void check(bool succeeded, const char* action) const;
  void allocate_by_writing(Count size) const;
  std::string path_;
  Descriptor file_;
  FileSystem file_system_ = FileSystem::other;
  bool uncached_ = false, can_map_ = false;
};

}  // namespace vb::io
