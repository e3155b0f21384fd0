#include "io/transfer.hpp"

#include "dtype/signature.hpp"
#include "io/access.hpp"
#include "runtime/runtime.hpp"

namespace vb::io {
namespace {

using coll::Scratch;
using dtype::Buffer;
using dtype::Datatype;

// Moves successive parts of a call's data, which are in the file's representation.
class Mover {
 public:
  Mover(const Transfer& call, Collective* collective)
      : call_(call),
        collective_(collective),
        size_(dtype::product(call.items.count, call.file.representation->size_of(call.items.type))),
        at_(dtype::product(call.etypes, call.file.etype_size)) {}

  Count size() const { return size_; }
  Count move(const Buffer& data) {
    if (parts++ == 0) atomic_.emplace(call_.file, at_, size_, call_.writing);
    const FileAccess access{call_.file, at_, data, call_.writing, collective_};
    const Count moved = collective_ != nullptr ? access_collectively(access) : access_independently(access);
    // An access past the greatest offset has thrown by now.
    at_ += static_cast<Count>(data.size);
    return moved;
  }
  Count parts = 0;

 private:
  const Transfer& call_;
  Collective* const collective_;
  const Count size_;
  Count at_;
  std::optional<AtomicScope> atomic_;
};

// external32 goes through a buffer of one part, with room for an element that lies across the part's end.
constexpr Count part_size = 8 << 20, longest_element = 32;

// Successive pieces of the user's data, in host memory. A piece may be a single number, so a GPU's data is
// copied ahead of them for a write, and behind them for a read.
class HostPieces {
 public:
  HostPieces(const Buffer& data, bool writing) : data_(data), writing_(writing) {}

  Buffer next(std::size_t size) {
    if (data_.kind == nullptr) return data_.slice(std::exchange(done_, done_ + size), size);
    if (done_ + size > first_ + copy_.size()) {
      first_ = finish();
      copy_.resize(std::min(std::max<std::size_t>(size, 1 << 20), data_.size - first_));
      if (writing_) data_.pack(first_, copy_.size(), copy_.data());
    }
    return Buffer::raw(copy_.data() + (std::exchange(done_, done_ + size) - first_), size);
  }
  // Returns the size of all pieces so far, which have then reached the user's buffer.
  std::size_t finish() const {
    if (data_.kind != nullptr && !writing_) data_.unpack(first_, done_ - first_, copy_.data());
    return done_;
  }

 private:
  const Buffer& data_;
  const bool writing_;
  std::size_t done_ = 0, first_ = 0;  // `copy_` starts at `first_`.
  std::vector<std::byte> copy_;
};

void write_external(const Items& items, Mover& mover, std::byte* buffer) {
  HostPieces pieces(items.bytes, true);
  Count filled = 0;
  each_element(items.type, items.count, [&](const Datatype& element, Count left) {
    for (Count count = 0; left > 0; left -= count) {
      count = std::min(left, (part_size - filled + element.external_size - 1) / element.external_size);
      pack_external(pieces.next(count * element.size), count, element,
                    Buffer::raw(buffer + filled, count * element.external_size));
      if ((filled += count * element.external_size) < part_size) continue;
      mover.move(Buffer::raw(buffer, part_size));
      std::memcpy(buffer, buffer + part_size, filled -= part_size);
    }
  });
  if (filled > 0) mover.move(Buffer::raw(buffer, filled));
}

// The file may end inside an item, and then its whole elements count.
Count read_external(const Items& items, Mover& mover, std::byte* buffer) {
  HostPieces pieces(items.bytes, false);
  Count unread = mover.size(), first = 0, end = 0;
  bool ended = false;
  each_element(items.type, items.count, [&](const Datatype& element, Count left) {
    for (Count count = 0; left > 0 && !ended; left -= count) {
      if (end - first < element.external_size && unread > 0) {
        std::memmove(buffer, buffer + first, end -= first);
        const Count wanted = std::min(unread, part_size), got = mover.move(Buffer::raw(buffer + end, wanted));
        first = 0, end += got, unread = got == wanted ? unread - got : 0;
      }
      count = std::min(left, (end - first) / element.external_size);
      ended = count == 0;
      unpack_external(Buffer::raw(buffer + first, count * element.external_size),
                      pieces.next(count * element.size), count, element);
      first += count * element.external_size;
    }
  });
  return static_cast<Count>(pieces.finish());
}

// Every rank takes part in as many collective accesses as the one with the most data.
Count transfer_external(const Transfer& call, Mover& mover, Collective* collective) {
  Count parts = (mover.size() + part_size - 1) / part_size, moved = 0;
  if (collective != nullptr) collective->reduce({&parts, 1}, coll::Operation::max);
  std::exception_ptr failure;
  try {
    const Scratch buffer(std::min(mover.size(), part_size) + longest_element);
    call.writing ? write_external(call.items, mover, buffer.data)
                 : void(moved = read_external(call.items, mover, buffer.data));
  } catch (...) {
    if (collective == nullptr) throw;
    failure = std::current_exception();
  }
  while (collective != nullptr && mover.parts < parts) {
    try {
      mover.move({});
    } catch (const Error&) {
      failure = failure ? failure : std::current_exception();
    }
  }
  if (collective != nullptr) collective->agree(failure);
  return call.writing ? static_cast<Count>(call.items.bytes.size) : moved;
}

// A user's function converts all the items at once, in host memory.
Count transfer_converted(const Transfer& call, const Items& items, Mover& mover) {
  if (items.bytes.kind != nullptr) {
    const coll::UnpackedItems room(items.type, items.count);
    const Buffer copy = Buffer::of(room.origin(), items.count, items.type);
    if (call.writing) dtype::copy(items.bytes, copy);
    const Count moved = transfer_converted(call, {room.origin(), items.count, items.type, copy}, mover);
    if (!call.writing) dtype::copy(copy.slice(0, moved), items.bytes);
    return moved;
  }
  const Representation& representation = *call.file.representation;
  const Scratch in_file(mover.size());
  if (call.writing) {
    const auto encode = [&] { representation.write(items, items.count * items.type.elements, in_file.data); };
    call.collective ? call.file.together(encode) : encode();
  }
  const Count elements = elements_in(representation, items, mover.move(in_file.buffer()));
  if (!call.writing) representation.read(items, elements, in_file.data);
  return bytes_in(items.type, elements);
}

Count perform(const Transfer& call, std::optional<Collective>& ranks) {
  Collective* const collective = ranks ? &*ranks : nullptr;
  Mover mover(call, collective);
  const Representation& representation = *call.file.representation;
  if (representation.is_external32) return transfer_external(call, mover, collective);
  if (call.writing ? representation.write : representation.read)
    return transfer_converted(call, call.items, mover);
  return mover.move(call.items.bytes);
}

std::optional<Collective> collective_for(const Transfer& call, bool in_background) {
  if (!call.collective || !may_aggregate(call.file, call.writing)) return std::nullopt;
  return Collective(*call.file.comm, in_background);
}

// Counts the unfinished accesses to files of the world model.
struct InWorld {
  InWorld() { ++count; }
  InWorld(const InWorld&) = delete;
  InWorld& operator=(const InWorld&) = delete;
  ~InWorld() { --count; }
  static inline std::atomic<int> count{0};
};

// Only an application's thread destroys it, so a worker never drops the last reference to a file or a type.
class TransferRequest final : public pt2pt::Request {
 public:
  explicit TransferRequest(const Transfer& call)
      : Request(call.file.comm->channel), call_(call), type_(&call.items.type) {
    owner = &call.file;
    if (!call.file.comm->session) counted_.emplace();
  }

  void start() {
    File& file = call_.file;
    // A user's functions and the wait for a ticket belong on the application's thread. The other ranks may
    // not have made the call yet, so neither can aggregate.
    if (file.representation->is_users() || (file.atomic && !file.locks_reach_all)) {
      call_.collective = false;
      return run();
    }
    collective_ = collective_for(call_, true);
    if (collective_) polls_service_.emplace();
    // A short access to the page cache takes less time than waking a thread.
    if (!collective_ && file.storage.is_local() && !file.atomic && call_.items.bytes.size <= 64 << 10)
      return run();
    // An independent access must not queue behind one that waits for other ranks.
    (collective_ ? file.collective_worker : file.independent_worker).post([this] { run(); });
  }

  void cancel() override {}
  void abandon() override {
    wait();
    // The standard makes such an error fatal, since nothing else could report the lost data.
    if (status.error != MPI_SUCCESS)
      abort_job("a file access whose request was freed has failed: {}", explain());
    delete this;
  }
  void retire() override { delete this; }

 private:
  void run() {
    runtime::Channel& waited_on = *channel;
    std::exception_ptr error;
    try {
      status.bytes = perform(call_, collective_);
    } catch (...) {
      error = std::current_exception();
    }
    polls_service_.reset();
    counted_.reset();
    complete(error);
    waited_on.interrupt_sleep();
  }

  Transfer call_;
  const Ref<const Datatype> type_;
  std::optional<Collective> collective_;
  std::optional<runtime::ServiceUser> polls_service_;
  std::optional<InWorld> counted_;
};

}  // namespace

Count transfer(const Transfer& call) {
  std::optional<Collective> collective = collective_for(call, false);
  return perform(call, collective);
}

pt2pt::Request& start_transfer(Transfer call, bool is_split) {
  // Many programs take a blocking or split collective for a barrier between earlier writes and its reads.
  if (!is_split && rules_out_aggregation(call.file, call.writing)) call.collective = false;
  auto request = std::make_unique<TransferRequest>(call);
  request->start();
  return *request.release();
}

void finish_transfers_in_world() {
  if (InWorld::count != 0) runtime::wait_until(runtime::channel(1), [] { return InWorld::count == 0; });
}

}  // namespace vb::io
