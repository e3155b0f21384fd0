#include <fmt/core.h>

#include <array>
#include <set>
#include <thread>
#include <vector>

#include "base/setting.hpp"
#include "support/mpi_test.hpp"

namespace {

#define T_OK(call) ASSERT_EQ(call, MPI_SUCCESS)

struct Text {
  std::array<char, 1024> characters{};
  int length = characters.size();
  char* data() { return characters.data(); }
};

class Tool : public testing::Test {
 protected:
  void SetUp() override {
    int provided = 0;
    T_OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided));
    T_OK(MPI_T_pvar_session_create(&session));
  }
  void TearDown() override { T_OK(MPI_T_finalize()); }

  MPI_T_pvar_handle variable(const char* name, int variable_class, MPI_T_pvar_session in = nullptr) const {
    int index = -1, count = 0;
    MPI_T_pvar_handle handle = MPI_T_PVAR_HANDLE_NULL;
    EXPECT_EQ(MPI_T_pvar_get_index(name, variable_class, &index), MPI_SUCCESS) << name;
    MPI_T_pvar_handle_alloc(in != nullptr ? in : session, index, nullptr, &handle, &count);
    return handle;
  }
  unsigned long long read(MPI_T_pvar_handle handle, MPI_T_pvar_session in = nullptr) const {
    unsigned long long value = ~0ULL;
    EXPECT_EQ(MPI_T_pvar_read(in != nullptr ? in : session, handle, &value), MPI_SUCCESS);
    return value;
  }
  static MPI_T_cvar_handle control(const char* name) {
    int index = -1, count = 0;
    MPI_T_cvar_handle handle = MPI_T_CVAR_HANDLE_NULL;
    EXPECT_EQ(MPI_T_cvar_get_index(name, &index), MPI_SUCCESS) << name;
    MPI_T_cvar_handle_alloc(index, nullptr, &handle, &count);
    return handle;
  }

  MPI_T_pvar_session session = MPI_T_PVAR_SESSION_NULL;
};

// Everything that get_info tells, of every variable, event and category.
std::string describe_all() {
  std::string all;
  std::array<int, 6> n{};
  MPI_Datatype type = nullptr;
  MPI_T_enum names = nullptr;
  const auto add = [&](Text& name, Text& help) {
    all += fmt::format("{} {} {} {} {} {} {} {} {} {}\n", name.data(), help.data(), n[0], n[1], n[2], n[3],
                       n[4], n[5], static_cast<void*>(type), static_cast<void*>(names));
    name = help = {};
  };
  Text name, help;
  for (int i = 0; MPI_T_cvar_get_info(i, name.data(), &name.length, &n[0], &type, &names, help.data(),
                                      &help.length, &n[1], &n[2]) == MPI_SUCCESS;
       ++i)
    add(name, help);
  for (int i = 0; MPI_T_pvar_get_info(i, name.data(), &name.length, &n[0], &n[1], &type, &names, help.data(),
                                      &help.length, &n[2], &n[3], &n[4], &n[5]) == MPI_SUCCESS;
       ++i)
    add(name, help);
  for (int i = 0; MPI_T_event_get_info(i, name.data(), &name.length, &n[0], nullptr, nullptr, &n[1], &names,
                                       nullptr, help.data(), &help.length, &n[2]) == MPI_SUCCESS;
       ++i)
    add(name, help);
  for (int i = 0; MPI_T_category_get_info(i, name.data(), &name.length, help.data(), &help.length, &n[0],
                                          &n[1], &n[2]) == MPI_SUCCESS;
       ++i)
    add(name, help);
  return all;
}

TEST_F(Tool, AllRanksDescribeTheSameWhateverTheirSettings) {
  const MPI_Count own_limit = 10000 + rank_in();
  MPI_Count limit = 0;
  T_OK(MPI_T_cvar_read(control("eager_limit"), &limit));
  T_OK(MPI_T_cvar_write(control("eager_limit"), &own_limit));
  const std::string own = describe_all();
  T_OK(MPI_T_cvar_write(control("eager_limit"), &limit));
  std::string first = own;
  int length = static_cast<int>(own.size());
  OK(MPI_Bcast(&length, 1, MPI_INT, 0, MPI_COMM_WORLD));
  first.resize(length);
  OK(MPI_Bcast(first.data(), length, MPI_CHAR, 0, MPI_COMM_WORLD));
  EXPECT_EQ(own, first);
  for (const char* name : {"verbs_atomics ", "shm_eager_bytes ", "message_unexpected ", "\nverbena "})
    EXPECT_NE(own.find(name), std::string::npos) << name;
}

TEST_F(Tool, CategoriesHoldEverySettingOnce) {
  int categories = 0;
  T_OK(MPI_T_category_get_num(&categories));
  std::multiset<std::string> names;
  for (int category = 0; category < categories; ++category) {
    int count = 0;
    T_OK(MPI_T_category_get_info(category, nullptr, nullptr, nullptr, nullptr, &count, nullptr, nullptr));
    std::vector<int> indices(count);
    T_OK(MPI_T_category_get_cvars(category, count, indices.data()));
    for (const int index : indices) {
      Text name;
      T_OK(MPI_T_cvar_get_info(index, name.data(), &name.length, nullptr, nullptr, nullptr, nullptr, nullptr,
                               nullptr, nullptr));
      names.insert(name.data());
    }
  }
  for (const vb::Setting* setting : vb::Setting::all())
    EXPECT_EQ(names.count(std::string(setting->name)), 1U);
}

TEST_F(Tool, AShortBufferGetsTheStartOfTheName) {
  int index = -1, length = 0;
  T_OK(MPI_T_category_get_index("verbena", &index));
  T_OK(MPI_T_category_get_info(index, nullptr, &length, nullptr, nullptr, nullptr, nullptr, nullptr));
  EXPECT_EQ(length, 8);
  std::string name(8, '#');
  length = 4;
  T_OK(MPI_T_category_get_info(index, name.data(), &length, nullptr, nullptr, nullptr, nullptr, nullptr));
  EXPECT_EQ(name, std::string("ver\0####", 8));
}

TEST_F(Tool, BadInputIsRefused) {
  int index = 0;
  const MPI_Count negative = -5;
  EXPECT_EQ(MPI_T_cvar_get_index("no_such", &index), MPI_T_ERR_INVALID_NAME);
  EXPECT_EQ(MPI_T_pvar_get_index("eager_messages", MPI_T_PVAR_CLASS_TIMER, &index), MPI_T_ERR_INVALID_NAME);
  EXPECT_EQ(MPI_T_category_get_num_events(-1, &index), MPI_T_ERR_INVALID_INDEX);
  EXPECT_EQ(MPI_T_cvar_write(control("eager_limit"), &negative), MPI_T_ERR_INVALID);
  EXPECT_EQ(MPI_T_cvar_write(control("coll_bcast"), "fastest"), MPI_T_ERR_INVALID);
  MPI_T_pvar_handle handle = variable("eager_messages", MPI_T_PVAR_CLASS_COUNTER), stale = handle;
  T_OK(MPI_T_pvar_handle_free(session, &handle));
  EXPECT_EQ(MPI_T_pvar_start(session, stale), MPI_T_ERR_INVALID_HANDLE);
  EXPECT_EQ(MPI_T_pvar_start(session, variable("posted_queue_length", MPI_T_PVAR_CLASS_LEVEL)),
            MPI_T_ERR_PVAR_NO_STARTSTOP);
}

TEST_F(Tool, SessionsCountApartAndByNetmod) {
  const int right = (rank_in() + 1) % size_of(), left = (rank_in() + size_of() - 1) % size_of();
  Text netmod;
  OK(MPIX_Comm_get_netmod(MPI_COMM_WORLD, right, netmod.data(), &netmod.length));
  const std::string name = fmt::format("{}_eager_bytes", netmod.data());
  MPI_T_pvar_session other = MPI_T_PVAR_SESSION_NULL;
  T_OK(MPI_T_pvar_session_create(&other));
  MPI_T_pvar_handle mine = variable(name.c_str(), MPI_T_PVAR_CLASS_AGGREGATE),
                    theirs = variable(name.c_str(), MPI_T_PVAR_CLASS_AGGREGATE, other);
  std::array<char, 100> data{};
  const auto pass = [&] {
    OK(MPI_Sendrecv_replace(data.data(), 100, MPI_CHAR, right, 0, left, 0, MPI_COMM_WORLD,
                            MPI_STATUS_IGNORE));
  };
  T_OK(MPI_T_pvar_start(session, mine));
  pass();
  T_OK(MPI_T_pvar_start(other, MPI_T_PVAR_ALL_HANDLES));
  pass();
  T_OK(MPI_T_pvar_stop(session, mine));
  pass();
  unsigned long long before = 0;
  T_OK(MPI_T_pvar_readreset(other, theirs, &before));
  pass();
  EXPECT_EQ(read(mine), 200U);
  EXPECT_EQ(before, 200U);
  EXPECT_EQ(read(theirs, other), 100U);
}

TEST_F(Tool, OneNameIsALevelAndAWatermark) {
  OK(MPI_Barrier(MPI_COMM_WORLD));
  MPI_T_pvar_handle level = variable("unexpected_queue_length", MPI_T_PVAR_CLASS_LEVEL),
                    peak = variable("unexpected_queue_length", MPI_T_PVAR_CLASS_HIGHWATERMARK);
  T_OK(MPI_T_pvar_start(session, peak));
  for (int tag = 0; tag < 20; ++tag) OK(MPI_Send(nullptr, 0, MPI_INT, 0, tag, MPI_COMM_SELF));
  OK(MPI_Probe(0, 19, MPI_COMM_SELF, MPI_STATUS_IGNORE));
  // The other ranks' next barrier may add a few.
  std::thread([&] { EXPECT_GE(read(level), 20U); }).join();
  for (int tag = 0; tag < 20; ++tag)
    OK(MPI_Recv(nullptr, 0, MPI_INT, 0, tag, MPI_COMM_SELF, MPI_STATUS_IGNORE));
  EXPECT_LT(read(level), 10U);
  EXPECT_GE(read(peak), 20U);
}

TEST_F(Tool, EventsReachTheirCommunicatorsCallbackAtEverySafety) {
  for (const auto safety : {MPI_T_CB_REQUIRE_NONE, MPI_T_CB_REQUIRE_THREAD_SAFE}) {
    int index = -1;
    T_OK(MPI_T_event_get_index("message_unexpected", &index));
    MPI_Comm watched = MPI_COMM_NULL;
    OK(MPI_Comm_dup(MPI_COMM_SELF, &watched));
    MPI_T_event_registration registration = nullptr;
    T_OK(MPI_T_event_handle_alloc(index, &watched, MPI_INFO_NULL, &registration));
    using Seen = std::vector<std::pair<int, MPI_Count>>;
    Seen seen;
    T_OK(MPI_T_event_register_callback(
        registration, safety, MPI_INFO_NULL, &seen,
        [](MPI_T_event_instance event, MPI_T_event_registration, MPI_T_cb_safety, void* list) {
          auto& [tag, bytes] = static_cast<Seen*>(list)->emplace_back();
          MPI_T_event_read(event, 1, &tag);
          MPI_T_event_read(event, 2, &bytes);
        }));
    for (MPI_Comm comm : {watched, MPI_COMM_SELF}) {
      OK(MPI_Send(&index, 1, MPI_INT, 0, 42, comm));
      OK(MPI_Probe(0, 42, comm, MPI_STATUS_IGNORE));
      OK(MPI_Recv(&index, 1, MPI_INT, 0, 42, comm, MPI_STATUS_IGNORE));
    }
    T_OK(MPI_T_event_handle_free(registration, &seen,
                                 [](MPI_T_event_registration, MPI_T_cb_safety, void* list) {
                                   static_cast<Seen*>(list)->emplace_back(-1, 0);
                                 }));
    EXPECT_EQ(seen, (Seen{{42, 4}, {-1, 0}}));
    OK(MPI_Comm_free(&watched));
  }
}

}  // namespace
