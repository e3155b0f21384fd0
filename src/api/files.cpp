// Opening files, asking about them, and moving their pointers.
#include "api/files.hpp"

#include "api/communicators.hpp"
#include "io/access.hpp"

namespace vb::api {
namespace {

using comm::Info;
using io::File;

void file_open(comm::Comm& comm, std::string_view name, int amode, const Info* info, MPI_File& handle) {
  handle = MPI_FILE_NULL;
  const auto file = make<File>(intracomm(comm), name, amode, info);
  file->set_errhandler(default_file_scope().errhandler());
  handle = grant(*file);
}

// The handle is freed even if the data could not be stored.
void file_close(MPI_File& handle) {
  const Ref file(&object<File>(handle, "fh"));
  revoke<File>(handle, "fh");
  try {
    file->close();
  } catch (Error& error) {
    error.raised_on = file.get();
    throw;
  }
}

void file_delete(std::string_view name, const Info* /*info*/) { io::Storage::remove(io::path_of(name)); }

void change_size(File& file, Count size, void (io::Storage::*change)(Count) const) {
  check_not_sequential(file);
  check_writable(file);
  file.finish_pending();
  file.check_same(size, "size");
  check_not_negative(size, "size", MPI_ERR_ARG);
  file.together([&] {
    if (file.comm->rank == 0) (file.storage.*change)(size);
  });
}
void file_set_size(File& file, Count size) { change_size(file, size, &io::Storage::resize); }
void file_preallocate(File& file, Count size) { change_size(file, size, &io::Storage::allocate); }

void file_get_size(File& file, MPI_Offset& size) { size = io::file_size(file); }
void file_get_group(const File& file, MPI_Group& group) { group = grant(*file.comm->group); }
void file_get_amode(const File& file, int& amode) { amode = file.amode; }
void file_set_info(File& file, const Info* info) { file.set_info(info); }
void file_get_info(const File& file, MPI_Info& info) { info = grant(*file.info()); }
void file_get_atomicity(const File& file, int& flag) { flag = file.atomic ? 1 : 0; }

void file_set_atomicity(File& file, int flag) { file.set_atomicity(flag != 0); }

void file_sync(File& file) {
  file.finish_pending();
  file.together([&] { file.storage.sync(); });
}

// The end of the file, in etypes of the view.
Count end_of(File& file) {
  return (file.view.before(io::file_size(file)) + file.etype_size - 1) / file.etype_size;
}

Count seek_position(File& file, Count offset, int whence, Count current) {
  check_not_sequential(file);
  if (whence != MPI_SEEK_SET && whence != MPI_SEEK_CUR && whence != MPI_SEEK_END)
    throw_mpi_error(MPI_ERR_ARG, "whence is {}; use MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END", whence);
  const Count position = dtype::sum(offset, whence == MPI_SEEK_SET   ? 0
                                            : whence == MPI_SEEK_CUR ? current
                                                                     : end_of(file));
  check_not_negative(position, "the new position", MPI_ERR_ARG);
  return position;
}

void file_seek(File& file, Count offset, int whence) {
  file.position = seek_position(file, offset, whence, file.position);
}

void file_seek_shared(File& file, Count offset, int whence) {
  file.check_same(offset, "offset");  // This also waits for every rank's earlier accesses.
  Count position = 0;
  file.together([&] {
    if (file.comm->rank == 0) position = seek_position(file, offset, whence, file.advance_shared(0));
  });
  file.set_shared(position);
}

void file_get_position(const File& file, MPI_Offset& offset) {
  check_not_sequential(file);
  offset = file.position;
}
void file_get_position_shared(File& file, MPI_Offset& offset) { offset = file.advance_shared(0); }

void file_get_byte_offset(const File& file, Count offset, MPI_Offset& disp) {
  check_not_negative(offset, "offset", MPI_ERR_ARG);
  disp = file.view.offset_of(dtype::product(offset, file.etype_size));
}

}  // namespace
}  // namespace vb::api

#include "entries/files.inc"
