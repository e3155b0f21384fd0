// The collectives that only move data. Each function serves all forms of its procedure.
#include "api/quick_collectives.hpp"
#include "topo/topology.hpp"

namespace vb::api {
namespace {

using coll::Blocks;
using coll::Data;
using comm::Comm;
using dtype::Datatype;

// These two hold the send or the receive arguments of a call as the user gave them. They are checked only if
// this rank uses them.
struct EqualBlocks {
  Data one(const char* name) const { return checked_buffer(address, count, datatype, name); }
  Blocks blocks(int ranks, const char* name) const {
    const auto& type = object<Datatype>(datatype, "the datatype");
    return {checked_data(address, count < 0 ? count : total_count(count, ranks), type, name),
            static_cast<std::size_t>(ranks > 0 ? count * type.size : 0)};
  }
  static constexpr bool varying = false;

  const void* address;
  Count count;
  MPI_Datatype datatype;
};

struct VaryingBlocks {
  Blocks blocks(int ranks, const char* name) const {
    Blocks result;
    if (ranks == 0) return result;
    check_pointer(counts.data(), "the array of counts");
    check_pointer(displacements.data(), "the array of displacements");
    if (each_typed) check_pointer(datatypes, "the array of datatypes");
    result.list.resize(ranks);
    for (int i = 0; i < ranks; ++i) {
      // Programs leave the datatypes of empty blocks null.
      if (each_typed && counts[i] == 0) continue;
      const auto& type = object<Datatype>(datatypes[each_typed ? i : 0], "the datatype");
      result.list[i] =
          checked_block(address, displacements[i], each_typed ? 1 : type.extent, counts[i], type, name);
    }
    return result;
  }
  static constexpr bool varying = true;

  const void* address;
  Integers counts, displacements;
  const MPI_Datatype* datatypes;
  bool each_typed = false;  // The "w" form, whose displacements are in bytes.
};

// A rank's own data, in a call where `blocks` has a block for it too.
Data own_data(const EqualBlocks& side, const Blocks& blocks, const Comm& comm, const char* name) {
  if (comm.inter()) return side.one(name);
  const dtype::Buffer block = blocks.parts()[comm.rank];
  if (side.address == MPI_IN_PLACE) return block;
  Data data = side.one(name);
  check_apart(data, block);
  return data;
}

// The root's side and every rank's side of a gather or a scatter.
template <class Side>
std::pair<Blocks, Data> rooted(const Side& all, const char* all_name, const EqualBlocks& one,
                               const char* one_name, int root, const Comm& comm) {
  if (!is_root(root, comm)) return {{}, faces_root(root) ? one.one(one_name) : Data{}};
  Blocks blocks = all.blocks(comm.peers->size(), all_name);
  Data data = comm.inter() ? Data{} : own_data(one, blocks, comm, one_name);
  return {std::move(blocks), std::move(data)};
}

template <class Side>
void gather_any(const EqualBlocks& send, const Side& receive, int root, Comm& comm, Form form) {
  auto [blocks, data] = rooted(receive, "recvbuf", send, "sendbuf", root, comm);
  form.launch(comm, coll::Gather{std::move(data), std::move(blocks), root, Side::varying});
}

template <class Side>
void scatter_any(const Side& send, const EqualBlocks& receive, int root, Comm& comm, Form form) {
  auto [blocks, data] = rooted(send, "sendbuf", receive, "recvbuf", root, comm);
  form.launch(comm, coll::Scatter{std::move(blocks), std::move(data), root, Side::varying});
}

template <class Side>
void allgather_any(const EqualBlocks& send, const Side& receive, Comm& comm, Form form) {
  Blocks blocks = receive.blocks(comm.peers->size(), "recvbuf");
  form.launch(comm, coll::Allgather{own_data(send, blocks, comm, "sendbuf"), std::move(blocks)});
}

template <class Side>
void alltoall_any(const Side& send, const Side& receive, Comm& comm, Form form) {
  coll::Alltoall call{{}, receive.blocks(comm.peers->size(), "recvbuf"), in_place(send.address, comm)};
  if (!call.in_place) {
    call.send = send.blocks(comm.peers->size(), "sendbuf");
    check_apart(call.send.parts()[0], call.receive.parts()[0]);
  }
  form.launch(comm, std::move(call));
}

template <class Send, class Receive>
void with_neighbours(const Send& send, const Receive& receive, bool same_to_all, Comm& comm, Form form) {
  const topo::Neighbours& all = topo::neighbours(comm);
  const auto sources = static_cast<int>(all.sources.size()),
             destinations = static_cast<int>(all.destinations.size());
  form.launch(comm, coll::NeighbourExchange{
                        all.sources, all.destinations, all.cartesian,
                        send.blocks(same_to_all ? std::min(destinations, 1) : destinations, "sendbuf"),
                        receive.blocks(sources, "recvbuf"), same_to_all, all.routes.get()});
}

void barrier(Comm& comm, Form form) { form.launch(comm, coll::Barrier{}); }

void bcast(void* buffer, Count count, MPI_Datatype datatype, int root, Comm& comm, Form form) {
  form.launch(
      comm,
      coll::Bcast{root == MPI_PROC_NULL ? Data{} : EqualBlocks{buffer, count, datatype}.one("buffer"), root});
}

void gather(const void* sendbuf, Count sendcount, MPI_Datatype sendtype, void* recvbuf, Count recvcount,
            MPI_Datatype recvtype, int root, Comm& comm, Form form) {
  gather_any({sendbuf, sendcount, sendtype}, EqualBlocks{recvbuf, recvcount, recvtype}, root, comm, form);
}

void gatherv(const void* sendbuf, Count sendcount, MPI_Datatype sendtype, void* recvbuf, Integers recvcounts,
             Integers displs, MPI_Datatype recvtype, int root, Comm& comm, Form form) {
  gather_any({sendbuf, sendcount, sendtype}, VaryingBlocks{recvbuf, recvcounts, displs, &recvtype}, root,
             comm, form);
}

void scatter(const void* sendbuf, Count sendcount, MPI_Datatype sendtype, void* recvbuf, Count recvcount,
             MPI_Datatype recvtype, int root, Comm& comm, Form form) {
  scatter_any(EqualBlocks{sendbuf, sendcount, sendtype}, {recvbuf, recvcount, recvtype}, root, comm, form);
}

void scatterv(const void* sendbuf, Integers sendcounts, Integers displs, MPI_Datatype sendtype, void* recvbuf,
              Count recvcount, MPI_Datatype recvtype, int root, Comm& comm, Form form) {
  scatter_any(VaryingBlocks{sendbuf, sendcounts, displs, &sendtype}, {recvbuf, recvcount, recvtype}, root,
              comm, form);
}

void allgather(const void* sendbuf, Count sendcount, MPI_Datatype sendtype, void* recvbuf, Count recvcount,
               MPI_Datatype recvtype, Comm& comm, Form form) {
  allgather_any({sendbuf, sendcount, sendtype}, EqualBlocks{recvbuf, recvcount, recvtype}, comm, form);
}

void allgatherv(const void* sendbuf, Count sendcount, MPI_Datatype sendtype, void* recvbuf,
                Integers recvcounts, Integers displs, MPI_Datatype recvtype, Comm& comm, Form form) {
  allgather_any({sendbuf, sendcount, sendtype}, VaryingBlocks{recvbuf, recvcounts, displs, &recvtype}, comm,
                form);
}

void alltoall(const void* sendbuf, Count sendcount, MPI_Datatype sendtype, void* recvbuf, Count recvcount,
              MPI_Datatype recvtype, Comm& comm, Form form) {
  alltoall_any<EqualBlocks>({sendbuf, sendcount, sendtype}, {recvbuf, recvcount, recvtype}, comm, form);
}

void alltoallv(const void* sendbuf, Integers sendcounts, Integers sdispls, MPI_Datatype sendtype,
               void* recvbuf, Integers recvcounts, Integers rdispls, MPI_Datatype recvtype, Comm& comm,
               Form form) {
  alltoall_any<VaryingBlocks>({sendbuf, sendcounts, sdispls, &sendtype},
                              {recvbuf, recvcounts, rdispls, &recvtype}, comm, form);
}

void alltoallw(const void* sendbuf, Integers sendcounts, Integers sdispls, const MPI_Datatype* sendtypes,
               void* recvbuf, Integers recvcounts, Integers rdispls, const MPI_Datatype* recvtypes,
               Comm& comm, Form form) {
  alltoall_any<VaryingBlocks>({sendbuf, sendcounts, sdispls, sendtypes, true},
                              {recvbuf, recvcounts, rdispls, recvtypes, true}, comm, form);
}

void neighbor_allgather(const void* sendbuf, Count sendcount, MPI_Datatype sendtype, void* recvbuf,
                        Count recvcount, MPI_Datatype recvtype, Comm& comm, Form form) {
  with_neighbours(EqualBlocks{sendbuf, sendcount, sendtype}, EqualBlocks{recvbuf, recvcount, recvtype}, true,
                  comm, form);
}

void neighbor_allgatherv(const void* sendbuf, Count sendcount, MPI_Datatype sendtype, void* recvbuf,
                         Integers recvcounts, Integers displs, MPI_Datatype recvtype, Comm& comm, Form form) {
  with_neighbours(EqualBlocks{sendbuf, sendcount, sendtype},
                  VaryingBlocks{recvbuf, recvcounts, displs, &recvtype}, true, comm, form);
}

void neighbor_alltoall(const void* sendbuf, Count sendcount, MPI_Datatype sendtype, void* recvbuf,
                       Count recvcount, MPI_Datatype recvtype, Comm& comm, Form form) {
  with_neighbours(EqualBlocks{sendbuf, sendcount, sendtype}, EqualBlocks{recvbuf, recvcount, recvtype}, false,
                  comm, form);
}

void neighbor_alltoallv(const void* sendbuf, Integers sendcounts, Integers sdispls, MPI_Datatype sendtype,
                        void* recvbuf, Integers recvcounts, Integers rdispls, MPI_Datatype recvtype,
                        Comm& comm, Form form) {
  with_neighbours(VaryingBlocks{sendbuf, sendcounts, sdispls, &sendtype},
                  VaryingBlocks{recvbuf, recvcounts, rdispls, &recvtype}, false, comm, form);
}

void neighbor_alltoallw(const void* sendbuf, Integers sendcounts, const MPI_Aint* sdispls,
                        const MPI_Datatype* sendtypes, void* recvbuf, Integers recvcounts,
                        const MPI_Aint* rdispls, const MPI_Datatype* recvtypes, Comm& comm, Form form) {
  with_neighbours(VaryingBlocks{sendbuf, sendcounts, Integers(sdispls), sendtypes, true},
                  VaryingBlocks{recvbuf, recvcounts, Integers(rdispls), recvtypes, true}, false, comm, form);
}

}  // namespace
}  // namespace vb::api

#include "entries/collectives.inc"
