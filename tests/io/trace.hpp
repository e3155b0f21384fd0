// Watches the library's system calls on files, and can answer them as another file system would.
#pragma once

#include <functional>
#include <mutex>

#include "io/files.hpp"

struct Trace {
  struct Write {
    long offset, size;
  };
  std::mutex mutex;
  std::vector<Write> writes;
  int creations = 0;                   // Calls of open with O_CREAT.
  std::function<void()> before_write;  // It runs on the thread that writes.

  long file_system = 0, block_size = 0;  // What statfs reports, unless they are 0.
  std::vector<char> layout;              // Lustre's: its ioctl stores one, and its attribute returns it.
  int creation_flags = 0;
};

class TracedFileTest : public FileTest {
 protected:
  void SetUp() override;
  void TearDown() override;

  // The view of a rank that has every `size`th block of so many ints.
  void interleave(int block, MPI_File handle);
  // What that rank has of a file that counts from 0.
  Ints own_part(int block, int count) const;

  Trace trace;
};
