// The info hints of a file.
#pragma once

#include "comm/info.hpp"
#include "io/striping.hpp"

namespace vb::io {

enum class Choice : std::uint8_t { automatic, enable, disable };

// Rank 0 sends this to the others as bytes.
struct FileHints {
  // Takes what the entries give, for a file that `ranks` ranks have open. If `warn`, it warns of each hint
  // for files that it does not follow.
  void take(const comm::Info::Entries& given, int ranks, bool warn);
  // All that is in force.
  comm::Info::Entries entries() const;
  bool operator==(const FileHints&) const = default;

  // The hint for one direction outranks those for both.
  Choice aggregating(bool writing) const {
    if (const Choice own = writing ? romio_cb_write : romio_cb_read; own != Choice::automatic) return own;
    return !collective_buffering ? Choice::disable : romio_no_indep_rw ? Choice::enable : Choice::automatic;
  }

  bool collective_buffering = true, romio_no_indep_rw = false;
  Choice romio_cb_read{}, romio_cb_write{}, romio_ds_read{}, romio_ds_write{};
  Count cb_buffer_size = 4 << 20, ind_rd_buffer_size = 4 << 20, ind_wr_buffer_size = 4 << 20;
  Count cb_nodes = 0;  // How many ranks aggregate. It is 0 until it is given or chosen.
  Count per_node = 0;  // From cb_config_list: the most aggregators on a node, or 0.
  Striping striping;
};

// The entries of ROMIO's hints file, which is read once.
const comm::Info::Entries& site_hints();

// The mode of a new file, from the hint file_perm. `info` may be null. A bad value throws, since a file with
// other permissions than were meant may be open to the wrong people.
unsigned file_permissions(const comm::Info* info);

}  // namespace vb::io
