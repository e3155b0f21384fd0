// An open file of the operating system. Every failure throws, with the standard's class for its cause.
#pragma once

#include <span>
#include <string>

#include "base/descriptor.hpp"
#include "base/object.hpp"

namespace vb::io {

class Storage {
 public:
  Storage() = default;
  Storage(std::string path, int flags, unsigned permissions);
  static void remove(const std::string& path);

  void write(std::span<const std::byte> data, Count offset) const;
  // Short only at the end of the file.
  std::size_t read(std::span<std::byte> data, Count offset) const;
  Count size() const;
  void resize(Count size) const;
  void allocate(Count size) const;
  void sync() const;
  void close();

  // Keeps other processes' and other opens' locks out of a range, for its scope.
  class Lock {
   public:
    Lock(const Storage& storage, Count first, Count end, bool writing);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    int file_;
    Count first_, length_;
  };

 private:
  void check(bool succeeded, const char* action) const;
  std::string path_;
  Descriptor file_;
};

}  // namespace vb::io
