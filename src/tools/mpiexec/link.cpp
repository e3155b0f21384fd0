#include "tools/mpiexec/link.hpp"

#include <fcntl.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace vb::mpiexec {
namespace {

constexpr std::string_view greeting = "\x01mpiexec link 2\n";

// A frame is one item, which holds its kind and an item for each field. An item is a length and its bytes.
using Length = std::uint32_t;

void append_item(std::string& to, std::string_view bytes) {
  const auto length = static_cast<Length>(bytes.size());
  to.append(reinterpret_cast<const char*>(&length), sizeof length).append(bytes);
}

std::optional<std::string_view> take_item(std::string_view& from) {
  Length length = 0;
  if (from.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, from.data(), sizeof length);
  if (from.size() - sizeof length < length) return std::nullopt;
  const std::string_view bytes = from.substr(sizeof length, length);
  from.remove_prefix(sizeof length + length);
  return bytes;
}

}  // namespace

Outbox::Outbox(Descriptor pipe) : pipe_(std::move(pipe)) { fcntl(pipe_.get(), F_SETFL, O_NONBLOCK); }

void Outbox::push(std::shared_ptr<const std::string> bytes) {
  queue_.push_back(std::move(bytes));
  flush();
}

void Outbox::flush() {
  while (!queue_.empty()) {
    const std::string& first = *queue_.front();
    const ssize_t size = write(pipe_.get(), first.data() + written_, first.size() - written_);
    if (size < 0) {
      if (errno != EAGAIN) *this = {};
      return;
    }
    if ((written_ += size) < first.size()) continue;
    queue_.pop_front();
    written_ = 0;
  }
}

std::shared_ptr<const std::string> Frame::encode() const {
  std::string body(1, kind), whole;
  for (const std::string& field : fields) append_item(body, field);
  append_item(whole, body);
  return std::make_shared<const std::string>(std::move(whole));
}

// The descriptor may be the user's standard input, whose flags other processes share.
std::string read_some(Descriptor& pipe) {
  if (pollfd source{pipe.get(), POLLIN}; poll(&source, 1, 0) <= 0) return {};
  std::array<char, 65536> buffer;
  const ssize_t size = read(pipe.get(), buffer.data(), buffer.size());
  if (size > 0) return {buffer.data(), static_cast<std::size_t>(size)};
  if (size == 0 || errno != EAGAIN) pipe = {};
  return {};
}

Link::Link(Descriptor from, Descriptor to) : outbox(std::move(to)), from_(std::move(from)) {
  outbox.push(std::string(greeting));
}

std::optional<Frame> Link::take_frame() {
  if (!is_greeted_) {
    const std::size_t at = received_.find(greeting);
    if (at == std::string::npos) return std::nullopt;
    received_.erase(0, at + greeting.size());
    is_greeted_ = true;
  }
  std::string_view rest = received_;
  std::optional<std::string_view> body = take_item(rest);
  if (!body || body->empty()) return std::nullopt;
  Frame frame{static_cast<Frame::Kind>(body->front())};
  body->remove_prefix(1);
  while (const auto field = take_item(*body)) frame.fields.emplace_back(*field);
  received_.erase(0, received_.size() - rest.size());
  return frame;
}

std::optional<Frame> Link::receive(bool may_read) {
  while (true) {
    if (auto frame = take_frame()) return frame;
    const std::string fresh = may_read ? read_some(from_) : "";
    if (fresh.empty()) return std::nullopt;
    received_ += fresh;
  }
}

}  // namespace vb::mpiexec
