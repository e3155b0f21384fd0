// The large forms of point-to-point calls, and what C can learn of Fortran.
#include <array>

#include "support/mpi_test.hpp"

namespace {

TEST(LargeForms, EveryModeDeliversToEveryReceive) {
  const MPI_Comm comm = MPI_COMM_SELF;
  std::array<char, 4096> room{};
  OK(MPI_Comm_attach_buffer_c(comm, room.data(), room.size()));
  int sent = 0, got = 0;
  std::array<MPI_Request, 2> requests{};
  OK(MPI_Recv_init_c(&got, 1, MPI_INT, 0, 0, comm, &requests[0]));
  const auto deliver = [&](auto send, bool persistent) {
    ++sent;
    OK(MPI_Start(&requests[0]));
    OK(send(&sent, 1, MPI_INT, 0, 0, comm, &requests[1]));
    OK(MPI_Startall(persistent ? 1 : 0, &requests[1]));
    OK(MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE));
    EXPECT_EQ(got, sent);
    if (persistent) MPI_Request_free(&requests[1]);
  };
  for (const auto send : {MPI_Ibsend_c, MPI_Irsend_c}) deliver(send, false);
  for (const auto send : {MPI_Send_init_c, MPI_Bsend_init_c, MPI_Rsend_init_c, MPI_Ssend_init_c})
    deliver(send, true);
  OK(MPI_Start(&requests[0]));
  OK(MPI_Ssend_c(&++sent, 1, MPI_INT, 0, 0, comm));
  OK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
  EXPECT_EQ(got, sent);
  MPI_Request_free(&requests[0]);

  MPI_Message message = MPI_MESSAGE_NULL;
  OK(MPI_Bsend(&++sent, 1, MPI_INT, 0, 0, comm));
  OK(MPI_Mprobe(0, 0, comm, &message, MPI_STATUS_IGNORE));
  OK(MPI_Imrecv_c(&got, 1, MPI_INT, &message, &requests[0]));
  OK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
  EXPECT_EQ(got, sent);
  void* detached = nullptr;
  int size = 0;
  OK(MPI_Comm_detach_buffer(comm, &detached, &size));
  EXPECT_EQ(std::pair(detached, size), std::pair(static_cast<void*>(room.data()), 4096));
}

TEST(LargeForms, ExchangesShiftARing) {
  const int size = size_of(), rank = rank_in(), right = (rank + 1) % size, left = (rank + size - 1) % size;
  const MPI_Comm comm = MPI_COMM_WORLD;
  int first = -1, second = -1;
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Sendrecv_c(&rank, 1, MPI_INT, right, 0, &first, 1, MPI_INT, left, 0, comm, MPI_STATUS_IGNORE));
  OK(MPI_Sendrecv_replace_c(&first, 1, MPI_INT, right, 0, left, 0, comm, MPI_STATUS_IGNORE));
  OK(MPI_Isendrecv_c(&first, 1, MPI_INT, right, 0, &second, 1, MPI_INT, left, 0, comm, &request));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  OK(MPI_Isendrecv_replace_c(&second, 1, MPI_INT, right, 0, left, 0, comm, &request));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_EQ(second, (rank + 4 * size - 4) % size);
}

TEST(LargeForms, ASessionGivesBackItsBuffer) {
  MPI_Session session = MPI_SESSION_NULL;
  OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
  std::array<char, 1024> room{};
  void* detached = nullptr;
  MPI_Count size = 0;
  OK(MPI_Session_attach_buffer_c(session, room.data(), room.size()));
  OK(MPI_Session_detach_buffer_c(session, &detached, &size));
  EXPECT_EQ(std::pair(detached, size), std::pair(static_cast<void*>(room.data()), MPI_Count{1024}));
  OK(MPI_Session_finalize(&session));
}

TEST(FortranFromC, ItsPropertiesCanBeReadAndNotSet) {
  int yes = 0, no = 1, known = 0, length = 8;
  OK(MPI_Abi_get_fortran_booleans(sizeof(int), &yes, &no, &known));
  EXPECT_EQ(std::tuple(yes, no, known), std::tuple(1, 0, 1));
  FAILS_WITH(MPI_ERR_ABI, MPI_Abi_set_fortran_booleans(sizeof(int), &yes, &no));
  MPI_Info info = MPI_INFO_NULL;
  char value[8] = "";
  OK(MPI_Abi_get_fortran_info(&info));
  OK(MPI_Info_get_string(info, "mpi_integer_size", &length, value, &known));
  EXPECT_STREQ(value, "4");
  FAILS_WITH(MPI_ERR_ABI, MPI_Abi_set_fortran_info(info));
  MPI_Info_free(&info);
}

TEST(FortranFromC, AStatusAndAPlainBufferPassUnchanged) {
  const MPI_Status status{1, 2, 3};
  MPI_F08_status modern{}, again{};
  std::array<MPI_Fint, MPI_F_STATUS_SIZE> integers{};
  OK(MPI_Status_c2f08(&status, &modern));
  OK(MPI_Status_f082f(&modern, integers.data()));
  OK(MPI_Status_f2f08(integers.data(), &again));
  EXPECT_EQ(std::tuple(integers[MPI_F_SOURCE], integers[MPI_F_TAG], again.MPI_ERROR), std::tuple(1, 2, 3));

  void* address = nullptr;
  MPI_Count count = 0;
  MPI_Datatype type = MPI_DATATYPE_NULL;
  OK(MPIX_Buffer_translate(integers.data(), 5, MPI_INT, &address, &count, &type));
  EXPECT_TRUE(address == integers.data() && count == 5 && type == MPI_INT);
}

}  // namespace
