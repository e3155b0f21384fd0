// The linker sends the library's calls here, by --wrap.
#include "io/trace.hpp"

#include <fcntl.h>
#include <sys/statfs.h>

#include <atomic>

namespace {

std::atomic<Trace*> active = nullptr;

int pretend(int outcome, struct statfs* volume) {
  const Trace* trace = active;
  if (trace != nullptr && trace->file_system != 0) volume->f_type = trace->file_system;
  if (trace != nullptr && trace->block_size != 0) volume->f_bsize = trace->block_size;
  return outcome;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker prescribes the names.
extern "C" {
ssize_t __real_pwrite(int, const void*, size_t, off_t);
int __real_open(const char*, int, ...);
int __real_statfs(const char*, struct statfs*);
int __real_fstatfs(int, struct statfs*);
int __real_ioctl(int, unsigned long, ...);

ssize_t __wrap_pwrite(int file, const void* data, size_t size, off_t offset) {
  if (Trace* trace = active) {
    if (trace->before_write) trace->before_write();
    const std::lock_guard lock(trace->mutex);
    trace->writes.push_back({offset, static_cast<long>(size)});
  }
  return __real_pwrite(file, data, size, offset);
}

int __wrap_open(const char* path, int flags, unsigned mode) {
  if (Trace* trace = active; trace != nullptr && (flags & O_CREAT) != 0) {
    ++trace->creations;
    trace->creation_flags = flags;
  }
  return __real_open(path, flags, mode);
}

int __wrap_statfs(const char* path, struct statfs* volume) {
  return pretend(__real_statfs(path, volume), volume);
}
int __wrap_fstatfs(int file, struct statfs* volume) { return pretend(__real_fstatfs(file, volume), volume); }

int __wrap_ioctl(int file, unsigned long request, const char* argument) {
  constexpr unsigned long set_stripe = 0x4008669a;  // LL_IOC_LOV_SETSTRIPE.
  Trace* trace = active;
  if (trace == nullptr || request != set_stripe) return __real_ioctl(file, request, argument);
  trace->layout.assign(argument, argument + 32);
  return 0;
}

ssize_t __wrap_fgetxattr(int /*file*/, const char* name, void* value, size_t /*size*/) {
  const Trace* trace = active;
  if (trace == nullptr || trace->layout.empty() || std::string_view(name) != "lustre.lov") return -1;
  std::memcpy(value, trace->layout.data(), trace->layout.size());
  return std::ssize(trace->layout);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

void TracedFileTest::SetUp() {
  active = &trace;
  FileTest::SetUp();
}

void TracedFileTest::TearDown() {
  FileTest::TearDown();
  active = nullptr;
}

void TracedFileTest::interleave(int block, MPI_File handle) {
  MPI_Datatype run = MPI_DATATYPE_NULL, tile = MPI_DATATYPE_NULL;
  MPI_Type_contiguous(block, MPI_INT, &run);
  MPI_Type_create_resized(run, 0, block * sizeof(int) * size, &tile);
  OK(MPI_File_set_view(handle, block * sizeof(int) * rank, MPI_INT, tile = committed(tile), "native",
                       MPI_INFO_NULL));
  MPI_Type_free(&run);
  MPI_Type_free(&tile);
}

Ints TracedFileTest::own_part(int block, int count) const {
  Ints part(count);
  for (int i = 0; i < count; ++i) part[i] = (i / block * size + rank) * block + i % block;
  return part;
}
