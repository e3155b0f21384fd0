// An open file of the operating system. Every failure throws, with the standard's class for its cause.
#pragma once

#include <mutex>
#include <span>
#include <string>

#include "base/descriptor.hpp"
#include "base/object.hpp"

namespace vb::io {

// On Linux's own disk file systems, and in memory, a file is `local`: another node reaches it only by a
// server.
enum class FileSystem : std::uint8_t { local, nfs, other };

class Storage {
 public:
  Storage() = default;
  Storage(std::string path, int flags, unsigned permissions);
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

  // Keeps other processes' and other opens' locks out of a range, for its scope.
  class Lock {
   public:
    Lock(const Storage& storage, Count first, Count end, bool writing);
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
  bool readable() const;
  void allocate_by_writing(Count size) const;
  std::string path_;
  Descriptor file_;
  FileSystem file_system_ = FileSystem::other;
  bool uncached_ = false;
};

}  // namespace vb::io
