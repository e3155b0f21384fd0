
#include <array>
#include <set>
#include <thread>
#include <vector>

#include "base/format.hpp"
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

TEST_F(Tool, AnEventHasItsDataItsTimeAndItsSource) {
  int index = -1, count = 0, value = -1;
  T_OK(MPI_T_event_get_index("message_unexpected", &index));
  T_OK(MPI_T_event_get_num(&count));
  EXPECT_LT(index, count);
  MPI_T_enum elements = MPI_T_ENUM_NULL;
  std::array<MPI_Aint, 3> places{};
  T_OK(MPI_T_event_get_info(index, nullptr, nullptr, nullptr, nullptr, places.data(), &(count = 3), &elements,
                            nullptr, nullptr, nullptr, nullptr));
  Text name;
  T_OK(MPI_T_enum_get_info(elements, &count, nullptr, nullptr));
  T_OK(MPI_T_enum_get_item(elements, 1, &value, name.data(), &name.length));
  EXPECT_EQ(std::tuple(count, value, std::string(name.data())), std::tuple(3, 1, "tag"));

  MPI_Comm self = MPI_COMM_SELF;
  MPI_T_event_registration registration = nullptr;
  T_OK(MPI_T_event_handle_alloc(index, &self, MPI_INFO_NULL, &registration));
  struct Seen {
    std::array<int, 16> data{};
    MPI_Count time = 0;
    int source = -1;
  } seen;
  constexpr auto safety = MPI_T_CB_REQUIRE_THREAD_SAFE;
  T_OK(MPI_T_event_register_callback(
      registration, safety, MPI_INFO_NULL, &seen,
      [](MPI_T_event_instance event, MPI_T_event_registration, MPI_T_cb_safety, void* state) {
        auto& [data, time, source] = *static_cast<Seen*>(state);
        MPI_T_event_copy(event, data.data());
        MPI_T_event_get_timestamp(event, &time);
        MPI_T_event_get_source(event, &source);
      }));
  T_OK(MPI_T_event_set_dropped_handler(
      registration, [](MPI_Count, MPI_T_event_registration, int, MPI_T_cb_safety, void*) { FAIL(); }));
  std::array<MPI_Info, 2> used{};
  T_OK(MPI_T_event_handle_set_info(registration, MPI_INFO_ENV));
  T_OK(MPI_T_event_callback_set_info(registration, safety, MPI_INFO_ENV));
  T_OK(MPI_T_event_handle_get_info(registration, &used[0]));
  T_OK(MPI_T_event_callback_get_info(registration, safety, &used[1]));
  for (MPI_Info& info : used) {
    OK(MPI_Info_get_nkeys(info, &count));
    EXPECT_EQ(count, 0);
    MPI_Info_free(&info);
  }

  MPI_Count before = 0, after = 0, rate = 0;
  T_OK(MPI_T_source_get_timestamp(0, &before));
  OK(MPI_Send(nullptr, 0, MPI_INT, 0, 42, self));
  OK(MPI_Probe(0, 42, self, MPI_STATUS_IGNORE));
  OK(MPI_Recv(nullptr, 0, MPI_INT, 0, 42, self, MPI_STATUS_IGNORE));
  T_OK(MPI_T_source_get_timestamp(seen.source, &after));
  EXPECT_EQ(seen.data[places[1] / sizeof(int)], 42);
  EXPECT_TRUE(before <= seen.time && seen.time <= after);
  T_OK(MPI_T_source_get_num(&count));
  T_OK(
      MPI_T_source_get_info(count - 1, nullptr, nullptr, nullptr, nullptr, nullptr, &rate, nullptr, nullptr));
  EXPECT_EQ(rate, 1'000'000'000);
  T_OK(MPI_T_event_handle_free(registration, nullptr, nullptr));
}

TEST_F(Tool, CategoriesHoldEveryVariableAndEvent) {
  int categories = 0, variables = 0, events = 0, before = 0, after = -1;
  T_OK(MPI_T_category_changed(&before));
  T_OK(MPI_T_category_get_num(&categories));
  const auto members = [&](auto get) {
    std::set<int> all;
    for (int category = 0; category < categories; ++category) {
      std::vector<int> some(1000, -1);
      EXPECT_EQ(get(category, 1000, some.data()), MPI_SUCCESS);
      all.insert(some.begin(), some.end());
    }
    return std::ssize(all) - 1;
  };
  T_OK(MPI_T_pvar_get_num(&variables));
  T_OK(MPI_T_event_get_num(&events));
  EXPECT_EQ(members(MPI_T_category_get_pvars), variables);
  EXPECT_EQ(members(MPI_T_category_get_events), events);
  EXPECT_LT(members(MPI_T_category_get_categories), categories);
  T_OK(MPI_T_category_changed(&after));
  EXPECT_EQ(before, after);
}

TEST_F(Tool, HandlesAreWrittenResetAndFreed) {
  MPI_T_pvar_handle bytes = variable("shm_eager_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
  const unsigned long long seven = 7;
  T_OK(MPI_T_pvar_write(session, bytes, &seven));
  EXPECT_EQ(read(bytes), seven);
  T_OK(MPI_T_pvar_reset(session, bytes));
  EXPECT_EQ(read(bytes), 0U);
  T_OK(MPI_T_pvar_session_free(&session));
  EXPECT_EQ(session, MPI_T_PVAR_SESSION_NULL);

  MPI_T_cvar_handle control = MPI_T_CVAR_HANDLE_NULL;
  int count = 0;
  T_OK(MPI_T_cvar_handle_alloc(0, nullptr, &control, &count));
  MPI_T_cvar_handle stale = control;
  T_OK(MPI_T_cvar_handle_free(&control));
  EXPECT_EQ(MPI_T_cvar_handle_free(&stale), MPI_T_ERR_INVALID_HANDLE);
}

}  // namespace
