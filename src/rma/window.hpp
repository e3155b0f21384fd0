// A window: its memory, the ranks that it reaches, and its epochs.
#pragma once

#include <optional>

#include "coll/recovery.hpp"
#include "rma/attachments.hpp"
#include "rma/epochs.hpp"
#include "rma/hints.hpp"
#include "rma/memory.hpp"

namespace vb::rma {

class Window : public comm::ErrorScope {
 public:
  static constexpr Kind object_kind = Kind::win;
  // Collective over `parent`. `args` need not have the fields that come from `info`.
  Window(comm::Comm& parent, const WinArgs& args, const comm::Info* info);

  // What MPI_Win_get_attr gives C for a predefined key such as MPI_WIN_BASE; nothing for any other key.
  std::optional<void*> predefined_attribute(int keyval);
  void set_info(const comm::Info& info);
  bool dynamic() const { return flavor == MPI_WIN_FLAVOR_DYNAMIC; }
  bool has_rank(int rank) const { return static_cast<unsigned>(rank) < ranks; }

  // MPI_Win_shared_query: a rank's memory as this process addresses it, or a size of 0 if it cannot.
  // MPI_PROC_NULL means the lowest rank that has any memory, whether or not this process can address it.
  struct MappedMemory {
    void* base;
    Count size, unit;
  };
  MappedMemory shared_query(int rank);

  int flavor;
  const unsigned ranks;
  Hints hints;

 private:
  WinArgs with_hints(WinArgs args);
  void take_assertion();
  Ref<comm::Comm> comm_;
  coll::CreationVote vote_;
  Memory memory_;
  // What the predefined attributes point to.
  MPI_Aint size_;
  int unit_;
  int model_ = MPI_WIN_UNIFIED;

 public:
  Targets targets;
  Epochs epochs{targets, *this};
  Attachments attachments{targets};
};

}  // namespace vb::rma
