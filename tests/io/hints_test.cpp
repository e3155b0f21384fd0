// A hint is followed, or the user is told. Each process tells once, so every case here has a key or a fault
// of its own.
#include <linux/capability.h>
#include <sys/syscall.h>

#include "io/files.hpp"

#include <algorithm>

namespace {

struct Hinted : FileTest {
  std::string set(const char* key, const char* value) {
    return warnings_of([&] { return MPI_File_set_info(file, *Hints{{key, value}}); });
  }
  static bool names(const std::string& warning, const char* key) {
    return warning.find(key) != std::string::npos;
  }
};

TEST_F(Hinted, ValuesAreTakenAsPeopleTypeThem) {
  for (const auto& [key, value, expected] : {std::tuple{"cb_buffer_size", "16M", "16777216"},
                                             {"cb_buffer_size", " 64 kib\r\n", "65536"},
                                             {"cb_nodes", "+1", "1"},
                                             {"collective_buffering", "disable", "false"},
                                             {"romio_cb_write", " Enable", "enable"},
                                             {"romio_ds_read", "false", "disable"},
                                             {"ind_wr_buffer_size", "1m", "1048576"},
                                             {"cb_config_list", "* : 1", "*:1"},
                                             {"mpi_assert_memory_alloc_kinds", "system", "system"},
                                             {"nc_header_align_size", "1", "absent"}}) {
    EXPECT_EQ(set(key, value), "");
    EXPECT_EQ(used(key), expected);
  }
}

TEST_F(Hinted, TheHintForOneDirectionOutranksThoseForBoth) {
  OK(open(MPI_MODE_RDWR, *Hints{{"romio_cb_read", "disable"}, {"romio_no_indep_rw", "true"}}));
  EXPECT_EQ(used("romio_cb_read") + " " + used("romio_cb_write"), "disable enable");
  OK(open(MPI_MODE_RDWR, *Hints{{"romio_cb_write", "enable"}, {"collective_buffering", "false"}}));
  EXPECT_EQ(used("romio_cb_read") + " " + used("romio_cb_write"), "disable enable");
}

TEST_F(Hinted, Rank0WarnsOnceOfWhatIsNotFollowed) {
  for (const auto& [key, value, expected] : {std::tuple{"cb_buffer_size", "1.5M", "4194304"},
                                             {"cb_buffer_size", "1", "4096"},
                                             {"collective_buffering", "perhaps", "true"},
                                             {"CB_NODES", "1", "absent"},
                                             {"striping_factor", "4", "absent"},
                                             {"romio_cb_write", "often", "automatic"},
                                             {"cb_config_list", "node1:2", "absent"},
                                             {"romio_lustre_co_ratio", "2", "absent"}}) {
    EXPECT_EQ(names(set(key, value), key), rank == 0) << key;
    EXPECT_EQ(set(key, value), "");
    EXPECT_EQ(used(key), expected);
  }
  EXPECT_EQ(names(set("cb_buffer_size", rank == 0 ? "8K" : "16K"), "rank 0 has another"), rank != 0);
  EXPECT_EQ(used("cb_buffer_size"), "8192");
}

// CMakeLists.txt writes the file, which a process reads when it first opens one.
struct SiteHints : FileTest {
  void SetUp() override {
    if (std::getenv("ROMIO_HINTS") == nullptr) GTEST_SKIP();
    warning = warnings_of([&] { return FileTest::SetUp(), MPI_SUCCESS; });
  }
  std::string warning;
};

TEST_F(SiteHints, AreReadAsPeopleTypeThemAndYieldToTheProgram) {
  EXPECT_EQ(warning.find("cb_nodes=4") != std::string::npos, rank == 0);
  EXPECT_EQ(std::ranges::count(warning, '\n'), rank == 0 ? 1 : 0);
  OK(open(MPI_MODE_RDWR, *Hints{{"romio_cb_write", "enable"}}));
  EXPECT_EQ(used("cb_buffer_size") + " " + used("romio_cb_read") + " " + used("romio_cb_write"),
            "1048576 enable enable");
}

TEST_F(Hinted, PermissionsAreGivenOrRefused) {
  OK(open(MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE));
  for (const char* bad : {"777777777777", "10000", "0648", "rw-r--r--", "-1", " "}) {
    FAILS_WITH(MPI_ERR_INFO_VALUE, open(MPI_MODE_RDWR | MPI_MODE_CREATE, *Hints{{"file_perm", bad}}));
    EXPECT_FALSE(std::filesystem::exists(name));
  }
  OK(open(MPI_MODE_RDWR | MPI_MODE_CREATE, *Hints{{"file_perm", " 0600 "}}));
  EXPECT_EQ(std::filesystem::status(name).permissions(), std::filesystem::perms{0600});
}

TEST_F(Hinted, AFileThatIsCreatedReadOnlyIsWrittenByAllRanks) {
  OK(open(MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE));
  OK(MPI_File_close(&file));
  // Permissions bind root only without this capability. An open verbs device does not survive the change.
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct all[2]{};
  ASSERT_EQ(syscall(SYS_capget, &header, all), 0);
  __user_cap_data_struct fewer[]{all[0], all[1]};
  fewer[0].effective &= ~(1U << CAP_DAC_OVERRIDE);
  ASSERT_EQ(syscall(SYS_capset, &header, fewer), 0);
  const int code = open(MPI_MODE_WRONLY | MPI_MODE_CREATE, *Hints{{"file_perm", "0400"}});
  syscall(SYS_capset, &header, all);
  OK(code);
  OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, &status));
  EXPECT_EQ(stored(), counting(size, 0));
  EXPECT_EQ(std::filesystem::status(server_name).permissions(), std::filesystem::perms{0400});
}

TEST_F(Hinted, CommunicatorsSessionsAndPortsWarnToo) {
  for (const char* key : {"mpi_assert_no_any_tag", "mpi_assert_no_anytag", "mpi_assert_memory_alloc_kinds"})
    EXPECT_TRUE(names(warnings_of([&] {
                        return MPI_Comm_set_info(MPI_COMM_SELF, *Hints{{key, "cuda"}});
                      }),
                      key));
  MPI_Session session = MPI_SESSION_NULL;
  const Hints kinds{{"mpi_memory_alloc_kinds", "system,rocm"}};
  EXPECT_TRUE(
      names(warnings_of([&] { return MPI_Session_init(*kinds, MPI_ERRORS_RETURN, &session); }), "rocm"));
  OK(MPI_Session_finalize(&session));
  char port[MPI_MAX_PORT_NAME];
  EXPECT_TRUE(names(warnings_of([&] {
                      return MPI_Open_port(*Hints{{"ip_port", "4000"}}, port);
                    }),
                    "ip_port"));
  OK(MPI_Close_port(port));
}

}  // namespace
