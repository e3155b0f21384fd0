// Errors, inquiries, memory and conversions.
#include <unistd.h>

#include <thread>

#include "comm/objects.hpp"

namespace {

int bad_split(MPI_Comm comm, int color = -5) {
  MPI_Comm made = MPI_COMM_NULL;
  return MPI_Comm_split(comm, color, 0, &made);
}

TEST(Errors, TextNamesCallRankClassCauseAndRemedy) {
  const int first = bad_split(MPI_COMM_WORLD);
  const int second = bad_split(MPI_COMM_WORLD, -6);
  EXPECT_EQ(message_of(first), "MPI_Comm_split on rank " + std::to_string(rank_in()) +
                                   ": MPI_ERR_ARG: color is -5; it must be 0 or more, or MPI_UNDEFINED");
  EXPECT_NE(message_of(second).find("-6"), std::string::npos);
}

TEST(Errors, CodesStayInTheirRange) {
  for (int i = 0; i < 1000; ++i) {
    const int code = bad_split(MPI_COMM_WORLD);
    ASSERT_GT(code, MPI_T_ERR_PVAR_NO_ATOMIC);
    ASSERT_LT(code, MPI_ERR_LASTCODE);
    ASSERT_EQ(class_of(code), MPI_ERR_ARG);
  }
  for (int error_class = MPI_SUCCESS; error_class <= MPI_ERR_ABI; ++error_class) {
    EXPECT_EQ(class_of(error_class), error_class);
    EXPECT_TRUE(message_of(error_class).starts_with("MPI_"));
  }
  int answer = 0;
  FAILS_WITH(MPI_ERR_ARG, MPI_Error_class(-1, &answer));
}

TEST(Errors, UsersAddAndRemoveTheirOwn) {
  const auto last_used = [] {
    int* value = nullptr;
    int flag = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_LASTUSEDCODE, &value, &flag);
    return *value;
  };
  int error_class = 0;
  int code = 0;
  OK(MPI_Add_error_class(&error_class));
  OK(MPI_Add_error_code(error_class, &code));
  EXPECT_EQ(last_used(), error_class);
  EXPECT_EQ(class_of(code), error_class);
  EXPECT_EQ(message_of(code), "");
  OK(MPI_Add_error_string(code, "the mesh {} is torn"));
  EXPECT_EQ(message_of(code), "the mesh {} is torn");
  FAILS_WITH(MPI_ERR_ARG, MPI_Add_error_string(MPI_ERR_TAG, "mine"));
  FAILS_WITH(MPI_ERR_ARG, MPI_Add_error_string(code, std::string(MPI_MAX_ERROR_STRING, 'x').c_str()));
  FAILS_WITH(MPI_ERR_ARG, MPI_Remove_error_class(error_class));
  FAILS_WITH(MPI_ERR_ARG, MPI_Remove_error_code(code));
  OK(MPI_Remove_error_string(code));
  OK(MPI_Remove_error_code(code));
  OK(MPI_Remove_error_class(error_class));
  EXPECT_EQ(last_used(), MPI_ERR_LASTCODE);
  FAILS_WITH(MPI_ERR_ARG, MPI_Add_error_code(error_class, &code));
}

using Call = std::pair<const void*, int>;  // The object and the class.
Call last_call;

template <class H>
void note(H* object, int* code, ...) {
  last_call = {*object, class_of(*code)};
}

template <class H>
void check_handler(H object, int (*create)(void (*)(H*, int*, ...), MPI_Errhandler*),
                   int (*set)(H, MPI_Errhandler), int (*get)(H, MPI_Errhandler*), int (*call)(H, int),
                   MPI_Errhandler initial) {
  Owned<MPI_Errhandler, MPI_Errhandler_free> handler, found;
  OK(get(object, found.out()));
  EXPECT_EQ(found, initial);
  OK(create(note<H>, handler.out()));
  OK(set(object, handler));
  OK(get(object, found.out()));
  EXPECT_EQ(found, MPI_Errhandler{handler});
  OK(MPI_Errhandler_free(handler.out()));
  OK(call(object, MPI_ERR_SPAWN));
  EXPECT_EQ(last_call, Call(object, MPI_ERR_SPAWN));
  if (!std::is_same_v<H, MPI_Comm>) {
    FAILS_WITH(MPI_ERR_ERRHANDLER, MPI_Comm_set_errhandler(MPI_COMM_WORLD, found));
  }
}

TEST(Errors, HandlersOfEveryKindOfObject) {
  OwnedComm parent, child;
  OK(MPI_Comm_dup(MPI_COMM_WORLD, parent.out()));
  check_handler<MPI_Comm>(parent, MPI_Comm_create_errhandler, MPI_Comm_set_errhandler,
                          MPI_Comm_get_errhandler, MPI_Comm_call_errhandler, MPI_ERRORS_RETURN);
  OK(MPI_Comm_split(parent, 0, 0, child.out()));
  FAILS_WITH(MPI_ERR_ARG, bad_split(child));
  EXPECT_EQ(last_call, Call(child, MPI_ERR_ARG));

  Owned<MPI_Win, MPI_Win_free> win;
  OK(MPI_Win_create(nullptr, 0, 1, MPI_INFO_NULL, MPI_COMM_SELF, win.out()));
  check_handler<MPI_Win>(win, MPI_Win_create_errhandler, MPI_Win_set_errhandler, MPI_Win_get_errhandler,
                         MPI_Win_call_errhandler, MPI_ERRORS_ARE_FATAL);
  Owned<MPI_Session, MPI_Session_finalize> session;
  OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ABORT, session.out()));
  check_handler<MPI_Session>(session, MPI_Session_create_errhandler, MPI_Session_set_errhandler,
                             MPI_Session_get_errhandler, MPI_Session_call_errhandler, MPI_ERRORS_ABORT);
  check_handler(MPI_FILE_NULL, MPI_File_create_errhandler, MPI_File_set_errhandler, MPI_File_get_errhandler,
                MPI_File_call_errhandler, MPI_ERRORS_RETURN);
}

TEST(Inquiries, VersionsHostAndClock) {
  Ints versions(4);
  OK(MPI_Get_version(versions.data(), &versions[1]));
  OK(MPI_Abi_get_version(&versions[2], &versions[3]));
  EXPECT_EQ(versions, (Ints{5, 0, 1, 0}));
  OwnedInfo abi;
  OK(MPI_Abi_get_info(abi.out()));
  EXPECT_EQ(value_of(abi, "mpi_count_size"), "8");
  char text[MPI_MAX_LIBRARY_VERSION_STRING];
  char host[MPI_MAX_PROCESSOR_NAME];
  int length = 0;
  OK(MPI_Get_library_version(text, &length));
  EXPECT_TRUE(std::string(text, length).starts_with("Verbena " VERBENA_VERSION));
  OK(MPI_Get_processor_name(text, &length));
  gethostname(host, sizeof host);
  EXPECT_EQ(std::string(text, length), host);
  const double before = MPI_Wtime();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_GE(MPI_Wtime() - before, 0.019);
  EXPECT_GT(MPI_Wtick(), 0);
  OK(MPI_Pcontrol(1, "anything"));
  MPI_Comm parent = MPI_COMM_WORLD;
  OK(MPI_Comm_get_parent(&parent));
  EXPECT_EQ(parent, MPI_COMM_NULL);
}

TEST(Memory, AlignmentIsDecimalHoweverItIsTyped) {
  const auto aligned = [](const char* text) { return info_with({{"mpi_minimum_memory_alignment", text}}); };
  void* base = nullptr;
  for (const char* text : {"65536", " +65536 ", "065536"}) {
    OK(MPI_Alloc_mem(10, aligned(text), &base));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(base) % 65536, 0);
    OK(MPI_Free_mem(base));
  }
  FAILS_WITH(MPI_ERR_BASE, MPI_Free_mem(base));
  FAILS_WITH(MPI_ERR_INFO_VALUE, MPI_Alloc_mem(10, aligned("0100"), &base));
  FAILS_WITH(MPI_ERR_ARG, MPI_Alloc_mem(-1, MPI_INFO_NULL, &base));
}

template <class H>
void check_conversions(H handle, int (*toint)(H), H (*fromint)(int), MPI_Fint (*c2f)(H), H (*f2c)(MPI_Fint)) {
  EXPECT_EQ(toint(handle), reinterpret_cast<std::intptr_t>(handle));
  EXPECT_EQ(fromint(toint(handle)), handle);
  EXPECT_EQ(f2c(c2f(handle)), handle);
}
#define CHECK_CONVERSIONS(Kind, handle) \
  check_conversions(handle, MPI_##Kind##_toint, MPI_##Kind##_fromint, MPI_##Kind##_c2f, MPI_##Kind##_f2c)

TEST(Conversions, GoThereAndBack) {
  const OwnedGroup group = group_of(MPI_COMM_WORLD);
  CHECK_CONVERSIONS(Group, MPI_Group{group});
  CHECK_CONVERSIONS(Comm, MPI_COMM_WORLD);
  CHECK_CONVERSIONS(Errhandler, MPI_ERRORS_RETURN);
  CHECK_CONVERSIONS(File, MPI_FILE_NULL);
  CHECK_CONVERSIONS(Info, MPI_INFO_ENV);
  CHECK_CONVERSIONS(Message, MPI_MESSAGE_NO_PROC);
  CHECK_CONVERSIONS(Op, MPI_SUM);
  CHECK_CONVERSIONS(Request, MPI_REQUEST_NULL);
  CHECK_CONVERSIONS(Session, MPI_SESSION_NULL);
  CHECK_CONVERSIONS(Type, MPI_DOUBLE);
  CHECK_CONVERSIONS(Win, MPI_WIN_NULL);
  const MPI_Status status{1, 2, 3, {4, 5, 6, 7, 8}};
  MPI_Fint integers[MPI_F_STATUS_SIZE];
  MPI_Status back{};
  OK(MPI_Status_c2f(&status, integers));
  OK(MPI_Status_f2c(integers, &back));
  EXPECT_EQ(integers[MPI_F_TAG], 2);
  EXPECT_EQ(std::memcmp(&back, &status, sizeof status), 0);
}

}  // namespace
