// A file that the ranks of a communicator have opened together.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "comm/comm.hpp"
#include "io/representation.hpp"
#include "io/storage.hpp"
#include "io/view.hpp"

namespace vb::io {

struct Hints {
  bool collective_buffering = true;
  Count cb_buffer_size = 4 << 20;
  Count cb_nodes = 0;  // How many ranks aggregate.
};

class File : public comm::ErrorScope {
 public:
  static constexpr Kind object_kind = Kind::file;
  // These are collective. If one fails on any rank, it throws on all.
  File(comm::Comm& parent, std::string_view name, int amode, const comm::Info* info);
  void close();
  void set_info(const comm::Info* info);
  void together(const std::function<void()>& action);
  void check_same(Count value, const char* name);

  Ref<comm::Info> info() const;
  // The shared pointer is at rank 0, which answers from inside MPI or from its service thread. Returns where
  // it was.
  Count advance_shared(Count etypes);
  void set_shared(Count etypes);  // Collective; rank 0's value counts.
  Count end() const { return (view.before(storage.size()) + etype_size - 1) / etype_size; }

  const std::string name;
  const int amode;
  const Ref<comm::Comm> comm;
  Storage storage;
  Hints hints;
  bool on_one_node = false;
  bool atomic = false;
  std::mutex atomic_mutex;  // The file's lock does not tell one process's threads apart.

  View view;
  Ref<dtype::Datatype> etype, filetype;
  Count etype_size = 1;  // In the file.
  const Representation* representation = &Representation::named("native");
  std::atomic<Count> position{0};  // In etypes.
  std::optional<Count> split;      // The bytes that an unfinished split collective has moved.

 private:
  std::string path_;
  std::atomic<Count> shared_{0};
  std::uint64_t shared_address_ = 0;
};

// Without the prefix, such as "ufs:", by which other libraries are told the kind of file system.
std::string path_of(std::string_view name);

}  // namespace vb::io
