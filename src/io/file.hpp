// A file that the ranks of a communicator have opened together.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "coll/nodes.hpp"
#include "comm/comm.hpp"
#include "io/hints.hpp"
#include "io/representation.hpp"
#include "io/storage.hpp"
#include "io/view.hpp"
#include "io/worker.hpp"

namespace vb::io {

// How a write of many short runs may save system calls. All ranks use the same way.
enum class Sieving : std::uint8_t {
  none,
  mapped,  // It stores into the page cache.
  locked,  // It reads a range, and writes it back with its runs in it. So every write takes a lock.
};
// A mapping takes in gaps up to this step, and a rank accesses such a view by itself. From this length on,
// runs are worth a call each on a local file system.
inline constexpr Count widest_mapped_step = 8 << 10, longest_local_run = 16 << 10;

class File : public comm::ErrorScope {
 public:
  static constexpr Kind object_kind = Kind::file;
  // These are collective. If one fails on any rank, it throws on all.
  File(comm::Comm& parent, std::string_view name, int amode, const comm::Info* info);
  void close();
  // Waits for the nonblocking accesses, which read the view and the hints.
  void finish_pending();
  void set_info(const comm::Info* info);
  void set_atomicity(bool on);
  void set_view(Count disp, dtype::Datatype& new_etype, dtype::Datatype& new_filetype,
                std::string_view datarep);
  // Runs `action` on this rank, and then agrees with the others on whether any of them has thrown.
  void together(const std::function<void()>& action);
  void check_same(Count value, const char* name);  // Throws unless all ranks pass the same value.

  Ref<comm::Info> info() const;
  // Moves the shared pointer and returns its old value. The pointer is at rank 0, which answers from inside
  // MPI or from its service thread.
  Count advance_shared(Count etypes) { return fetch_add(shared_pointer, etypes); }
  void set_shared(Count etypes);  // Collective. Only rank 0's argument is used.
  // Collective. Moves the shared pointer past the parts of all ranks, in rank order, and returns where this
  // rank's part begins.
  Count advance_shared_in_order(Count etypes);

  // Locks the whole file against this open's other ranks, for its scope, by two counters at rank 0.
  class TicketLock {
   public:
    explicit TicketLock(File& file);
    TicketLock(const TicketLock&) = delete;
    TicketLock& operator=(const TicketLock&) = delete;
    ~TicketLock();

   private:
    File& file_;
  };

  const std::string name;
  const int amode;
  const Ref<comm::Comm> comm;
  Storage storage;
  const std::shared_ptr<const coll::Nodes> nodes;  // Null on one node.
  FileHints hints;                                 // As they are in force.
  std::vector<int> aggregators;
  Sieving sieving = Sieving::none;
  bool needs_no_aggregation = false;  // Under the present views, the ranks do as well by themselves.
  bool one_page_cache = false;        // Whether all ranks access the file through the same page cache.
  bool atomic = false;
  bool locks_reach_all = false;  // Whether each rank sees the others' locks. Known if any are taken.
  std::mutex lock_mutex;         // File locks do not exclude the threads of one process.

  View view;
  Ref<dtype::Datatype> etype, filetype;
  Count etype_size = 1;  // In bytes of the file.
  const Representation* representation = &Representation::named("native");
  std::atomic<Count> position{0};  // In etypes.
  Object* split = nullptr;         // The request of an unfinished split collective.

  // These come after all that their jobs use. The last accesses the file for an aggregator.
  Worker independent_worker, collective_worker, aggregating_worker;

 private:
  struct LockProbe {
    bool held;               // Rank 0 could take a lock.
    bool seen, seen_by_all;  // This rank, and every rank, found that lock.
  };
  // These are collective.
  void take_hints(const comm::Info* info);
  void apply_hints();
  void choose_sieving();
  void survey_views();
  void open(int flags, const comm::Info* info);
  void check_one_file(const Storage::Attributes& first);
  LockProbe probe_locks();
  bool on_any_rank(bool condition);

  enum SharedWord : std::uint8_t { shared_pointer, next_ticket, now_serving };
  Count fetch_add(SharedWord word, Count amount);

  std::string path_;
  FileHints given_;
  Striping actual_striping_;
  FileSystem file_system_ = FileSystem::other;  // As rank 0 sees it.
  std::array<std::atomic<Count>, 3> shared_{};  // Only rank 0's are used.
  std::uint64_t shared_address_ = 0;
};

// The name without a prefix, such as "ufs:", by which other libraries are told the kind of file system.
std::string path_of(std::string_view name);

}  // namespace vb::io
