#include "pt2pt/partitioned.hpp"

#include <deque>

#include "base/error.hpp"
#include "pt2pt/transfer.hpp"
#include "runtime/fault/faults.hpp"
#include "runtime/runtime.hpp"

namespace vb::pt2pt {
namespace {

struct Announcement {
  comm::ContextId context;
  std::size_t partitions, partition_size;
};

class Partitioned : public Request, protected runtime::Task::Observer {
 protected:
  Partitioned(comm::Comm& comm, const dtype::Buffer& data, int partitions, int peer)
      : Request(comm.channel),
        comm_(comm),
        data_(data),
        type_(data.type),
        partitions_(static_cast<std::size_t>(partitions)),
        partition_size_(partitions > 0 ? data.size / partitions_ : 0),
        peer_(peer),
        setup_(comm) {
    owner = &comm;
    make_persistent();
    if (runtime::rdma_netmod() != nullptr && peer != MPI_PROC_NULL)
      declared_ = protocol::declare_persistent(data);
  }

  std::size_t checked(int partition) const {
    if (partition < 0 || static_cast<std::size_t>(partition) >= partitions_) {
      throw_mpi_error(MPI_ERR_ARG, "partition is {}, but the request has {}; count them from 0", partition,
                      partitions_);
    }
    return static_cast<std::size_t>(partition);
  }
  dtype::Buffer announcement_bytes() { return dtype::Buffer::raw(&announcement_, sizeof(announcement_)); }
  void task_ended(std::exception_ptr error) override { complete(error); }

  comm::Comm& comm_;
  const dtype::Buffer data_;
  const Ref<const dtype::Datatype> type_;
  const std::size_t partitions_, partition_size_;
  const int peer_;
  Announcement announcement_{};
  Batch setup_;

 private:
  protocol::PersistentBuffer declared_;

  void dispose() override {
    declared_.clear();
    renew_handle();
    linger(this).start();
  }
  // A request that was never started may be freed with its announcement still on the way.
  static runtime::Task linger(Partitioned* request) {
    co_await request->setup_;
    delete request;
  }
};

class PartitionedSend final : public Partitioned {
 public:
  PartitionedSend(comm::Comm& comm, const dtype::Buffer& data, int partitions, int dest, int tag)
      : Partitioned(comm, data, partitions, dest), sends_(comm) {
    announcement_ = {comm::allocate_context(), partitions_, partition_size_};
    if (dest == MPI_PROC_NULL) return;
    const Guard guard = channel->guard();
    setup_.send(comm.vc(dest), {comm.context + comm::partitioned, comm.rank, tag}, announcement_bytes());
  }

  void mark_ready(int partition) {
    const std::size_t index = checked(partition);
    const Guard guard = channel->guard();
    if (!active) throw_mpi_error(MPI_ERR_REQUEST, "the request is not active; call MPI_Start first");
    if (ready_[index])
      throw_mpi_error(MPI_ERR_REQUEST, "partition {} is marked ready already; mark it once a start",
                      partition);
    ready_[index] = true;
    if (unready_ == 0) return;  // A fault has ended the request.
    --unready_;
    if (peer_ != MPI_PROC_NULL) {
      sends_.send(vc_for_send(comm_, peer_), {announcement_.context, comm_.rank, partition},
                  data_.slice(index * partition_size_, partition_size_));
    }
    sends_.finish();
  }

 private:
  void launch() override {
    ready_.assign(partitions_, false);
    sends_.pending = unready_ = static_cast<std::uint32_t>(partitions_);
    run().start(this);
    continue_in_background(data_.size);
  }
  runtime::Task run() {
    sends_.status = netmod::Status::ok;
    if (runtime::tolerates_faults()) {
      // A thread that has seen an error may never mark its partitions.
      co_await runtime::Until(*channel, [this] { return unready_ == 0 || fault() != netmod::Status::ok; });
      if (unready_ != 0) sends_.status = fault();
      sends_.pending -= std::exchange(unready_, 0);
    }
    co_await sends_;
    sends_.check();
  }
  netmod::Status fault() const {
    const bool has_died =
        peer_ != MPI_PROC_NULL && channel->settled_failures().contains((*comm_.peers)[peer_]);
    return has_died ? netmod::Status::failed : channel->cancellation(comm_.context);
  }

  std::vector<bool> ready_;
  std::uint32_t unready_ = 0;
  Batch sends_;
};

class PartitionedReceive final : public Partitioned {
 public:
  PartitionedReceive(comm::Comm& comm, const dtype::Buffer& data, int partitions, int source, int tag)
      : Partitioned(comm, data, partitions, source), tag_(tag) {
    if (source == MPI_PROC_NULL) return;
    const Guard guard = channel->guard();
    setup_.receive({comm.context + comm::partitioned, source, tag}, announcement_bytes());
  }

  bool has_arrived(int partition) {
    const std::size_t index = checked(partition);
    return !active || runtime::test(*channel, [&] {
      const Guard guard = channel->guard();
      if (done() && runtime::is_fault_class(status.error)) throw Error(status.error, explain());
      if (done() || !posted_) return done();
      const auto [first, end] = overlapping(index);
      for (std::size_t i = first; i < end; ++i) {
        if (parts_[i].pending != 0) return false;
        if (parts_[i].status != netmod::Status::ok) Channel::throw_for(parts_[i].status);
      }
      return first < end;
    });
  }

 private:
  // The sender's partitions that overlap one of the receiver's. Empty partitions overlap as they would if
  // both buffers had the same length. If there is none, the partition arrives with the end of the request.
  std::pair<std::size_t, std::size_t> overlapping(std::size_t index) const {
    const bool empty = partition_size_ == 0 || announcement_.partition_size == 0;
    const std::size_t own = empty ? parts_.size() : partition_size_;
    const std::size_t theirs = empty ? partitions_ : announcement_.partition_size;
    return {index * own / theirs, std::min(((index + 1) * own + theirs - 1) / theirs, parts_.size())};
  }

  void launch() override {
    posted_ = false;
    run().start(this);
    continue_in_background(data_.size);
  }

  runtime::Task run() {
    co_await setup_;
    setup_.check();
    const auto [context, count, size] = announcement_;
    while (parts_.size() < count) parts_.emplace_back(comm_);
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t start = std::min(i * size, data_.size);
      parts_[i].status = netmod::Status::ok;
      parts_[i].receive({context, peer_, static_cast<int>(i)},
                        data_.slice(start, std::min(size, data_.size - start)));
    }
    posted_ = true;
    for (Batch& part : parts_) co_await part;
    status = {peer_, peer_ == MPI_PROC_NULL ? int{MPI_ANY_TAG} : tag_, MPI_SUCCESS, 0,
              static_cast<Count>(std::min(count * size, data_.size))};
    if (count * size > data_.size) {
      throw_mpi_error(MPI_ERR_TRUNCATE, "the send has {} bytes and the receive {}; give both the same total",
                      count * size, data_.size);
    }
    for (const Batch& part : parts_) part.check();
  }

  const int tag_;
  bool posted_ = false;
  std::deque<Batch> parts_;  // One for each of the sender's partitions.
};

}  // namespace

Request& partitioned_send(comm::Comm& comm, const dtype::Buffer& data, int partitions, int dest, int tag) {
  return *new PartitionedSend(comm, data, partitions, dest, tag);
}

Request& partitioned_receive(comm::Comm& comm, const dtype::Buffer& data, int partitions, int source,
                             int tag) {
  return *new PartitionedReceive(comm, data, partitions, source, tag);
}

void mark_ready(Request& request, int partition) {
  auto* send = dynamic_cast<PartitionedSend*>(&request);
  if (send == nullptr)
    throw_mpi_error(MPI_ERR_REQUEST, "the request is no partitioned send; pass one from MPI_Psend_init");
  send->mark_ready(partition);
}

bool has_arrived(Request& request, int partition) {
  auto* receive = dynamic_cast<PartitionedReceive*>(&request);
  if (receive == nullptr)
    throw_mpi_error(MPI_ERR_REQUEST, "the request is no partitioned receive; pass one from MPI_Precv_init");
  return receive->has_arrived(partition);
}

}  // namespace vb::pt2pt
