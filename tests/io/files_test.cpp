// Opening files, and what can be asked of them.
#include "io/files.hpp"

#include <sys/resource.h>

#include <csignal>

namespace {

using Files = FileTest;

TEST_F(Files, SizesModesAndHints) {
  MPI_Offset bytes = 0;
  OK(MPI_File_set_size(file, 100));
  OK(MPI_File_preallocate(file, 50));
  OK(MPI_File_sync(file));
  OK(MPI_File_get_size(file, &bytes));
  EXPECT_EQ(bytes, 100);

  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  MPI_Info_set(info, "collective_buffering", " FALSE ");
  const int amode = MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_DELETE_ON_CLOSE;
  OK(open(amode, info));
  MPI_Info_free(&info);
  OK(MPI_File_get_position(file, &bytes));
  EXPECT_EQ(bytes, 100);
  int found = 0, length = 16;
  char value[16] = "";
  OK(MPI_File_get_info(file, &info));
  MPI_Info_get_string(info, "collective_buffering", &length, value, &found);
  EXPECT_STREQ(value, "false");
  MPI_Info_free(&info);
  OK(MPI_File_get_amode(file, &found));
  EXPECT_EQ(found, amode);
  MPI_Group group = MPI_GROUP_NULL;
  OK(MPI_File_get_group(file, &group));
  MPI_Group_size(group, &found);
  EXPECT_EQ(found, size);
  MPI_Group_free(&group);
  OK(MPI_File_close(&file));
  EXPECT_FALSE(std::filesystem::exists(server_name));
}

TEST_F(Files, EachFailureHasItsClassOnEveryRank) {
  FAILS_WITH(MPI_ERR_FILE_EXISTS, open(MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL));
  FAILS_WITH(MPI_ERR_AMODE, open(MPI_MODE_RDONLY | MPI_MODE_CREATE));
  if (size > 1) {
    FAILS_WITH(MPI_ERR_NOT_SAME, open(rank == 0 ? MPI_MODE_RDONLY : MPI_MODE_RDWR));
  }
  FAILS_WITH(MPI_ERR_BAD_FILE, MPI_File_open(MPI_COMM_WORLD, "/", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
  if (rank == 0) {
    OK(MPI_File_delete(name.c_str(), MPI_INFO_NULL));
  }
  const int code = open(MPI_MODE_RDONLY);
  FAILS_WITH(MPI_ERR_NO_SUCH_FILE, code);
  EXPECT_NE(message_of(code).find(name), std::string::npos);
  FAILS_WITH(MPI_ERR_NO_SUCH_FILE, MPI_File_delete(name.c_str(), MPI_INFO_NULL));
}

TEST_F(Files, AShortWriteIsAnError) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{10, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const int code = MPI_File_write(file, Ints(4).data(), 4, MPI_INT, &status);
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  FAILS_WITH(MPI_ERR_IO, code);
}

int handled = 0;
void forgive(MPI_File* /*file*/, int* code, ...) {
  handled = class_of(*code);
  *code = MPI_SUCCESS;
}

TEST_F(Files, AHandlerDecidesWhatTheCallReturns) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  OK(MPI_File_get_errhandler(file, &handler));
  EXPECT_EQ(handler, MPI_ERRORS_RETURN);
  OK(MPI_File_create_errhandler(forgive, &handler));
  OK(MPI_File_set_errhandler(file, handler));
  MPI_Errhandler_free(&handler);
  OK(MPI_File_seek(file, -1, MPI_SEEK_SET));
  EXPECT_EQ(handled, MPI_ERR_ARG);
  OK(MPI_File_call_errhandler(file, MPI_ERR_QUOTA));
  EXPECT_EQ(handled, MPI_ERR_QUOTA);
}

}  // namespace
