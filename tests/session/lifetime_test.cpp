#include <filesystem>
#include <thread>

#include "comm/objects.hpp"
#include "runtime/bootstrap/launcher.hpp"
#include "runtime/runtime.hpp"
#include "session/early_sender.hpp"

namespace {

using OwnedSession = Owned<MPI_Session, MPI_Session_finalize>;

// Initialized and finalized.
Ints phase() {
  Ints flags(2, -1);
  MPI_Initialized(flags.data());
  MPI_Finalized(&flags[1]);
  return flags;
}

std::vector<MPI_Comm> ended;

int note_end(MPI_Comm comm, int /*keyval*/, void* /*value*/, void* /*state*/) {
  EXPECT_EQ(phase(), (Ints{1, 0}));
  EXPECT_EQ(reached(MPI_COMM_WORLD), sequence(0, size_of()));
  ended.push_back(comm);
  return MPI_SUCCESS;
}

TEST(Lifetime, World) {
  EXPECT_EQ(phase(), (Ints{0, 0}));
  int answer = -1;
  OK(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &answer));
  EXPECT_EQ(answer, MPI_THREAD_SERIALIZED);
  OK(MPI_Query_thread(&answer));
  EXPECT_EQ(answer, MPI_THREAD_SERIALIZED);
  OK(MPI_Is_thread_main(&answer));
  EXPECT_EQ(answer, 1);
  std::thread([&] { MPI_Is_thread_main(&answer); }).join();
  EXPECT_EQ(answer, 0);
  // It also takes the errors of calls without an object, since MPI_COMM_SELF has no handler set.
  OK(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
  FAILS_WITH(MPI_ERR_OTHER, MPI_Init(nullptr, nullptr));
  int keyval = 0;
  OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_end, &keyval, nullptr));
  for (MPI_Comm comm : {MPI_COMM_WORLD, MPI_COMM_SELF}) OK(MPI_Comm_set_attr(comm, keyval, nullptr));
  OK(MPI_Finalize());
  EXPECT_EQ(ended, (std::vector{MPI_COMM_SELF, MPI_COMM_WORLD}));
  EXPECT_EQ(phase(), (Ints{1, 1}));
}

void talk_in(MPI_Session session) {
  OwnedGroup group;
  OwnedComm all, own;
  OwnedInfo about;
  OK(MPI_Group_from_session_pset(session, "mpi://world", group.out()));
  OK(MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_RETURN, all.out()));
  EXPECT_EQ(reached(all, rank_in(all)), sequence(0, size_of(all)));
  OK(MPI_Session_get_pset_info(session, "mpi://WORLD", about.out()));
  EXPECT_EQ(value_of(about, "mpi_size"), std::to_string(size_of(all)));
  OK(MPI_Comm_split_type(all, MPI_COMM_TYPE_RESOURCE_GUIDED, 0, info_with({{"mpi_pset_name", "mpi://SELF"}}),
                         own.out()));
  EXPECT_EQ(size_of(own), 1);
}

void talk_in_a_new_session() {
  OwnedSession session;
  OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, session.out()));
  talk_in(session);
}

TEST(Lifetime, SessionsAlone) {
  OwnedSession session;
  FAILS_WITH(MPI_ERR_ARG,
             MPI_Session_init(info_with({{"thread_level", "many"}}), MPI_ERRORS_RETURN, session.out()));
  for (int i = 0; i < 3; ++i) talk_in_a_new_session();
  OK(MPI_Session_init(
      info_with({{"thread_level", "mpi_thread_single"}, {"mpi_memory_alloc_kinds", "cuda, mpi:alloc_mem"}}),
      MPI_ERRORS_RETURN, session.out()));
  OwnedInfo used;
  OK(MPI_Session_get_info(session, used.out()));
  EXPECT_EQ(value_of(used, "thread_level"), "MPI_THREAD_MULTIPLE");
  EXPECT_EQ(value_of(used, "mpi_memory_alloc_kinds"), "mpi,system,mpi:alloc_mem");
  int count = 0;
  int length = 0;
  char name[MPI_MAX_PSET_NAME_LEN];
  OK(MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count));
  OK(MPI_Session_get_nth_pset(session, MPI_INFO_NULL, count - 1, &length, nullptr));
  OK(MPI_Session_get_nth_pset(session, MPI_INFO_NULL, count - 1, &length, name));
  EXPECT_STREQ(name, "mpi://SELF");
  FAILS_WITH(MPI_ERR_ARG, MPI_Session_get_nth_pset(session, MPI_INFO_NULL, count, &length, name));
  OwnedGroup group;
  FAILS_WITH(MPI_ERR_ARG, MPI_Group_from_session_pset(session, "mpi://MOON", group.out()));
  OK(MPI_Group_from_session_pset(session, name, group.out()));
  MPI_Session stale = session;
  OK(MPI_Session_finalize(session.out()));
  FAILS_WITH(MPI_ERR_SESSION, MPI_Session_finalize(&stale));
  EXPECT_EQ(phase(), (Ints{0, 0}));
}

TEST(Lifetime, SessionsAroundTheWorld) {
  talk_in_a_new_session();
  OK(MPI_Init(nullptr, nullptr));
  {
    OwnedSession beside;
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, beside.out()));
    talk_in(beside);
    EXPECT_EQ(reached(MPI_COMM_WORLD), sequence(0, size_of()));
    OK(MPI_Finalize());
    talk_in(beside);
  }
  talk_in_a_new_session();
}

// No closing fence follows a session that begins after MPI_Finalize.
TEST(Departure, AfterALaterSession) {
  OK(MPI_Init(nullptr, nullptr));
  OK(MPI_Finalize());
  OwnedSession session;
  OwnedGroup group;
  OwnedComm pair;
  OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, session.out()));
  OK(MPI_Group_from_session_pset(session, "mpi://world", group.out()));
  OK(MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_RETURN, pair.out()));
  // Over verbs, this gives the sender a connection and the credits to send all its messages unseen.
  for (int round = 0; round < 300; ++round) {
    OK(rank_in(pair) == 0 ? MPI_Recv(nullptr, 0, MPI_INT, 1, 0, pair, MPI_STATUS_IGNORE)
                          : MPI_Send(nullptr, 0, MPI_INT, 0, 0, pair));
  }
  rank_in(pair) == 0 ? receive_after_senders_end(pair, 1) : send_and_go(pair, 0);
}

TEST(Departure, TheLaunchersFenceWaitsForEveryRank) {
  OK(MPI_Init(nullptr, nullptr));
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
  if (rank_in() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(300));
  std::int64_t last_came = now();
  vb::runtime::with_launcher([](vb::runtime::Launcher& launcher) { launcher.fence(); });
  const std::int64_t left = now();
  OK(MPI_Bcast(&last_came, 1, MPI_INT64_T, 0, MPI_COMM_WORLD));  // All test nodes have one clock.
  EXPECT_GE(left, last_came);
  OK(MPI_Finalize());
}

TEST(Departure, OneRankWorksOnInItsSession) {
  OwnedSession session;
  OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, session.out()));
  talk_in(session);
  if (vb::runtime::self() == 0) std::this_thread::sleep_for(std::chrono::seconds(5));
}

using testing::ExitedWithCode;

TEST(FatalDeathTest, NamesTheCallAndEndsWithTheClass) {
  EXPECT_EXIT((MPI_Init(nullptr, nullptr), MPI_Comm_size(MPI_COMM_WORLD, nullptr)),
              ExitedWithCode(MPI_ERR_ARG),
              "rank 0.*MPI_Comm_size.*MPI_ERR_ARG: size is a null pointer; pass");
}

TEST(FatalDeathTest, OutsideTheWorldModel) {
  EXPECT_EXIT(size_of(), ExitedWithCode(MPI_ERR_COMM), "between MPI_Init and MPI_Finalize");
  EXPECT_EXIT((MPI_Init(nullptr, nullptr), MPI_Finalize(), size_of()), ExitedWithCode(MPI_ERR_COMM),
              "between MPI_Init and MPI_Finalize");
  EXPECT_EXIT(MPI_Finalize(), ExitedWithCode(MPI_ERR_OTHER), "not initialized");
}

// Starts to write 8 MiB in the background.
MPI_Request start_writing(const std::string& name) {
  static const std::vector<char> data(8 << 20, 'x');
  MPI_File file = MPI_FILE_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Init(nullptr, nullptr);
  MPI_File_open(MPI_COMM_SELF, name.c_str(), MPI_MODE_WRONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &file);
  MPI_File_iwrite_at(file, 0, data.data(), data.size(), MPI_CHAR, &request);
  return request;
}

TEST(FatalDeathTest, AWriteThatNobodyWaitsForIsNotLostInSilence) {
  MPI_Request request = MPI_REQUEST_NULL;
  EXPECT_EXIT((request = start_writing("/dev/full"), MPI_Request_free(&request)), ExitedWithCode(1),
              "whose request was freed has failed.*No space");
  const std::string name = testing::TempDir() + "verbena unwaited " + std::to_string(getpid());
  EXPECT_EXIT((start_writing(name), _exit(MPI_Finalize())), ExitedWithCode(0), "");
  EXPECT_EQ(std::filesystem::file_size(name), 8 << 20);
  std::filesystem::remove(name);
}

TEST(FatalDeathTest, AbortNeverLooksLikeSuccess) {
  EXPECT_EXIT((MPI_Init(nullptr, nullptr), MPI_Abort(MPI_COMM_WORLD, 42)), ExitedWithCode(42), "code 42");
  EXPECT_EXIT(MPI_Abort(MPI_COMM_WORLD, 256), ExitedWithCode(1), "code 256");
}

}  // namespace
