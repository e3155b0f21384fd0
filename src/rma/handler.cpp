// The path to memory that only the target's CPU can reach. Each request is one message on the service channel
// and stands alone: a long or scattered operation is cut into pieces, each with its own short list of runs.
#include "base/counter.hpp"
#include "rma/sub_completion.hpp"
#include "rma/target.hpp"

namespace vb::rma {
namespace {

using netmod::Post;
using runtime::Message;

Counter requests_sent{Category::rma, "rma_handler_requests",
                      "One-sided requests that needed the target's CPU."};

// The header of a request, and of its reply. Both pointers are addresses in the origin's process.
struct ReplyAddress {
  Completion* completion;  // Null if no reply is wanted.
  std::byte* data;         // Null if the reply is empty.
};

// A request's payload consists of this struct, the runs, the operands, and what a compare-and-swap expects.
struct Request {
  enum class Action : std::uint8_t { put, get, accumulate } action;
  Operation operation = Operation::no_op;
  bool by_lock = false, compares = false;
  std::uint16_t type = 0;  // The datatype's portable code.
  std::uint16_t run_count = 0;
  std::uint64_t control = 0;  // The address of the target's Control.
};

// A target queues the replies that do not fit, so origins bound what they ask for. `reply_bytes_due` is the
// sum, over the replies that have not arrived, of their size and the overhead. The service channel's lock
// guards it.
constexpr std::size_t most_reply_bytes = std::size_t{1} << 20, reply_overhead = 256;
constinit std::size_t reply_bytes_due = 0;

void on_request(runtime::Channel& channel, netmod::Peer from, ReplyAddress reply, Bytes payload) {
  const auto request = load<Request>(payload.data());
  const Runs runs(reinterpret_cast<const iovec*>(payload.data() + sizeof(Request)), request.run_count);
  const std::byte* operands = payload.data() + sizeof(Request) + runs.size_bytes();
  std::size_t size = 0;
  for (const iovec& run : runs) size += run.iov_len;

  const auto perform = [&](std::byte* old) {
    if (request.action == Request::Action::put) return scatter(operands, runs);
    if (request.action == Request::Action::get) return gather(runs, old);
    const dtype::Datatype& type = dtype::from_portable_code(request.type);
    const AccOp acc_op{&type, request.operation, request.compares ? operands + size : nullptr};
    update_memory(*reinterpret_cast<Control*>(request.control), request.by_lock, acc_op, runs,
                  acc_op.reads_only() ? nullptr : operands, reply.data != nullptr ? old : nullptr);
  };
  if (reply.completion == nullptr) return perform(nullptr);

  runtime::VirtualConnection& vc = channel.vc(from);
  const std::size_t reply_size = reply.data != nullptr ? size : 0;
  if (std::byte* room = vc.idle() ? vc.endpoint.reserve(reply_size) : nullptr) {
    perform(room);
    vc.commit(Message::rma_reply, reply, reply_size);
  } else {
    std::vector<std::byte> old(reply_size);
    perform(old.data());
    vc.send(Message::rma_reply, reply, old);
  }
}

void on_reply(runtime::Channel& channel, netmod::Peer /*from*/, ReplyAddress reply, Bytes payload) {
  channel.assert_guarded();
  VB_ASSERT(reply_bytes_due >= payload.size() + reply_overhead);
  reply_bytes_due -= payload.size() + reply_overhead;
  copy_bytes(reply.data, payload.data(), payload.size());
  reply.completion->finish();
}

const runtime::OnMessage<on_request> request_handler{Message::rma_request};
const runtime::OnMessage<on_reply> reply_handler{Message::rma_reply};

// Sends one request. `size` is the total length of the runs.
void send(Target& target, Request request, Runs runs, std::size_t size, const Buffer& operands,
          const std::byte* expected, ReplyAddress reply) {
  request.run_count = static_cast<std::uint16_t>(runs.size());
  request.compares = expected != nullptr;
  const std::size_t head = sizeof(Request) + runs.size_bytes();
  const std::size_t length = head + operands.size + (request.compares ? size : 0);
  runtime::VirtualConnection& vc = target.route.vc();
  target.post([&] {
    const bool wants_reply = reply.completion != nullptr;
    if (wants_reply && reply_bytes_due >= most_reply_bytes) return vc.endpoint.refusal();
    // Replies that wait in the VC's backlog go first.
    std::byte* room = vc.idle() ? vc.endpoint.reserve(length) : nullptr;
    if (room == nullptr) return vc.endpoint.refusal();
    std::memcpy(room, &request, sizeof(Request));
    copy_bytes(room + sizeof(Request), runs.data(), runs.size_bytes());
    operands.pack(0, operands.size, room + head);
    if (request.compares) copy_bytes(room + head + size, expected, size);
    if (!vc.commit(Message::rma_request, reply, length)) return Post::failed;

    requests_sent.add_on(runtime::Channel::service_index);
    target.ordering().record_request(wants_reply);
    if (wants_reply) {
      ++reply.completion->pending;
      reply_bytes_due += (reply.data != nullptr ? size : 0) + reply_overhead;
    }
    return Post::done;
  });
}

// Sends `request` for each piece of `place`. `operands` and `old` are as long as it is, or empty.
void send_pieces(Target& target, const Request& request, const Buffer& place, std::size_t unit,
                 const Buffer& operands, const std::byte* expected, const Buffer& old,
                 Completion& completion) {
  const std::size_t most = target.route.vc().max_payload() - sizeof(Request);
  // A list of runs takes half of a small message at most.
  const std::size_t run_limit = place.contiguous() ? 1 : std::min(max_runs, most / 2 / sizeof(iovec));
  const auto send_piece = [&](std::size_t from, std::size_t size, Runs runs) {
    const Buffer piece = operands.size != 0 ? operands.slice(from, size) : Buffer{};
    if (old.size == 0) return send(target, request, runs, size, piece, expected, {});
    fetch_into(target, old.slice(from, size), completion, [&](std::byte* data, Completion& fetched) {
      send(target, request, runs, size, piece, expected, {&fetched, data});
    });
  };
  for_each_piece(place, most - run_limit * sizeof(iovec), unit, send_piece, run_limit);
}

void update_word(Target& target, Word word, Operation operation, std::uint64_t operand,
                 const std::uint64_t* expected, std::uint64_t* old, Completion& completion) {
  const Request request{.action = Request::Action::accumulate,
                        .operation = operation,
                        .type = portable_code(dtype::predefined(MPI_UINT64_T)),
                        .control = target.bounds.control.address};
  const iovec run{memory_at(target.route.remote_word(word).address), sizeof operand};
  send(target, request, {&run, 1}, sizeof operand, Buffer::raw(&operand, sizeof operand),
       reinterpret_cast<const std::byte*>(expected), {&completion, reinterpret_cast<std::byte*>(old)});
}

class Handler final : public Path {
  void put(Target& target, const Buffer& from, const TargetBuffer& to,
           Completion& completion) const override {
    send_pieces(target, {Request::Action::put}, to.data, 1, from, nullptr, {}, completion);
  }

  void get(Target& target, const Buffer& to, const TargetBuffer& from,
           Completion& completion) const override {
    send_pieces(target, {Request::Action::get}, from.data, 1, {}, nullptr, to, completion);
  }

  void accumulate(Target& target, const Update& update, const TargetBuffer& place,
                  Completion& completion) const override {
    const AccOp& acc_op = update.acc_op;
    const Request request{.action = Request::Action::accumulate,
                          .operation = acc_op.operation,
                          .by_lock = target.all.mechanism.by_lock,
                          .type = portable_code(*acc_op.type),
                          .control = target.bounds.control.address};
    send_pieces(target, request, place.data, acc_op.width(), update.operands, acc_op.expected, update.old,
                completion);
  }

  void fetch_add(Target& target, Word word, std::uint64_t add, std::uint64_t* old,
                 Completion& completion) const override {
    update_word(target, word, Operation::sum, add, nullptr, old, completion);
  }

  void compare_swap(Target& target, Word word, std::uint64_t expected, std::uint64_t desired,
                    std::uint64_t* old, Completion& completion) const override {
    update_word(target, word, Operation::replace, desired, &expected, old, completion);
  }

  void flush(Target& target) const override {
    if (const Guard guard = target.channel.guard(); !target.ordering().has_unconfirmed_request()) return;
    send(target, {Request::Action::get}, {}, 0, {}, nullptr, {&target.completion(), nullptr});
  }
};

constexpr Handler handler;

}  // namespace

constinit const Path& handler_path = handler;

}  // namespace vb::rma
