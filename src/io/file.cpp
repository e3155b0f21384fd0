#include "io/file.hpp"

#include <fcntl.h>

#include <bit>

#include "base/hint.hpp"
#include "coll/collectives.hpp"
#include "coll/construct.hpp"
#include "coll/nodes.hpp"
#include "coll/recovery.hpp"
#include "comm/hints.hpp"
#include "io/aggregators.hpp"
#include "io/collective.hpp"
#include "runtime/fault/faults.hpp"

namespace vb::io {
namespace {

constexpr int access_modes = MPI_MODE_RDONLY | MPI_MODE_RDWR | MPI_MODE_WRONLY;

int flags_for(int amode) {
  const auto has = [amode](int modes) { return (amode & modes) != 0; };
  if (std::popcount(static_cast<unsigned>(amode & access_modes)) != 1 || amode < 0 ||
      amode >= 2 * MPI_MODE_WRONLY)
    throw_mpi_error(MPI_ERR_AMODE, "amode is {}; it needs exactly one of MPI_MODE_RDONLY, _RDWR and _WRONLY",
                    amode);
  if (has(MPI_MODE_RDONLY) && has(MPI_MODE_CREATE | MPI_MODE_EXCL))
    throw_mpi_error(MPI_ERR_AMODE, "a file cannot be created for reading only; use MPI_MODE_RDWR");
  if (has(MPI_MODE_RDWR) && has(MPI_MODE_SEQUENTIAL))
    throw_mpi_error(MPI_ERR_AMODE,
                    "a sequential file is either read or written; use MPI_MODE_RDONLY or _WRONLY");
  return has(MPI_MODE_RDONLY) ? O_RDONLY : has(MPI_MODE_RDWR) ? O_RDWR : O_WRONLY;
}

void reduce_max(comm::Comm& comm, std::span<Count> values) {
  pt2pt::run_task(*comm.channel, coll::allreduce(comm, values, coll::Operation::max));
}

}  // namespace

std::string path_of(std::string_view name) {
  for (const std::string_view prefix : {"ufs:", "nfs:", "lustre:", "gpfs:"}) {
    if (name.starts_with(prefix)) return std::string(name.substr(prefix.size()));
  }
  return std::string(name);
}

File::File(comm::Comm& parent, std::string_view name, int amode, const comm::Info* info)
    : ErrorScope(object_kind),
      name(name),
      amode(amode),
      comm(coll::duplicate(parent)),
      nodes(coll::Nodes::of(comm->group)),
      view(0, dtype::predefined(MPI_BYTE), true),
      etype(&dtype::predefined(MPI_BYTE)),
      filetype(etype),
      path_(path_of(name)) {
  coll::CreationVote vote(parent, *comm);
  check_same(amode, "amode");
  const int flags = flags_for(amode);
  one_page_cache = !nodes;
  if (comm->rank == 0) given_.take(site_hints(), comm->size(), true);
  take_hints(info);
  open(flags, info);
  choose_sieving();
  apply_hints();
  survey_views();
  shared_address_ = reinterpret_cast<std::uintptr_t>(shared_.data());
  pt2pt::run_task(*comm->channel, coll::bcast(*comm, &shared_address_, sizeof shared_address_, 0));
  vote.confirm();
}

void File::finish_pending() {
  runtime::wait_until(*comm->channel,
                      [&] { return independent_worker.is_idle() && collective_worker.is_idle(); });
}

void File::close() {
  finish_pending();
  if (split != nullptr) static_cast<pt2pt::Request*>(std::exchange(split, nullptr))->retire();
  // Rank 0 holds the shared pointer, and must not go on while a survivor may still use it.
  if (runtime::tolerates_faults()) coll::meet_survivors(*comm);
  together([&] { storage.close(); });
  if ((amode & MPI_MODE_DELETE_ON_CLOSE) == 0) return;
  together([&] {
    if (comm->rank == 0) Storage::remove(path_);
  });
}

void File::together(const std::function<void()>& action) {
  std::exception_ptr failure;
  try {
    action();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  Collective(*comm, false).agree(failure);
}

void File::check_same(Count value, const char* what) {
  std::array values{value, ~value};
  reduce_max(*comm, values);
  if (values[0] != ~values[1])
    throw_mpi_error(MPI_ERR_NOT_SAME, "{} is {} on one rank and {} on another; pass the same on all", what,
                    ~values[1], values[0]);
}

bool File::on_any_rank(bool condition) {
  Count any = condition ? 1 : 0;
  reduce_max(*comm, {&any, 1});
  return any != 0;
}

void File::set_atomicity(bool on) {
  finish_pending();
  check_same(on ? 1 : 0, "flag");
  if (on && !atomic && sieving != Sieving::locked) locks_reach_all = probe_locks().seen_by_all;
  atomic = on;
}

// Nothing changes until every rank has accepted its arguments.
void File::set_view(Count disp, dtype::Datatype& new_etype, dtype::Datatype& new_filetype,
                    std::string_view datarep) {
  finish_pending();
  together([] {});  // As a barrier, so that no rank still uses the shared pointer.
  std::optional<View> new_view;
  const Representation* new_representation = nullptr;
  Count new_etype_size = 0;
  together([&] {
    if (((amode & MPI_MODE_SEQUENTIAL) != 0) != (disp == MPI_DISPLACEMENT_CURRENT) || disp < -1) {
      throw_mpi_error(
          MPI_ERR_ARG,
          "disp is {}; it must be MPI_DISPLACEMENT_CURRENT with MPI_MODE_SEQUENTIAL, and otherwise 0 or more",
          disp);
    }
    if (disp < 0) disp = view.offset_of(advance_shared(0) * etype_size);
    if (!new_etype.committed || !new_filetype.committed)
      throw_mpi_error(MPI_ERR_TYPE, "etype or filetype is not committed; call MPI_Type_commit first");
    if (new_etype.size == 0 || new_filetype.size % new_etype.size != 0)
      throw_mpi_error(MPI_ERR_TYPE, "filetype has {} bytes and etype {}; make it of whole etypes",
                      new_filetype.size, new_etype.size);
    new_representation = &Representation::named(datarep);
    new_etype_size = new_representation->size_of(new_etype);
    new_view.emplace(disp, *new_representation->type_in_file(new_filetype), (amode & MPI_MODE_RDONLY) == 0);
  });
  view = *new_view;
  etype = &new_etype;
  filetype = &new_filetype;
  etype_size = new_etype_size;
  representation = new_representation;
  position = 0;
  set_shared(0);
  survey_views();
}

// On one node the page cache is the ranks' shared memory. A rank whose runs are long, or fill a good part of
// the pages that they touch, gains nothing by passing them to another.
void File::survey_views() {
  const Count step = view.mean_step(), run = view.mean_run();
  const bool maps_densely = storage.can_map() && hints.romio_ds_read != Choice::disable &&
                            (sieving == Sieving::mapped || (amode & MPI_MODE_RDONLY) != 0) &&
                            step <= widest_mapped_step && step <= 8 * run;
  needs_no_aggregation = one_page_cache && !on_any_rank(run != 0 && run < longest_local_run && !maps_densely);
}

// A rank that cannot read the file, or whose locks may not reach all other writers, rules sieving out for
// all. On a parallel file system a lock for every write would be a request to the metadata server, so there
// it must be asked for.
void File::choose_sieving() {
  if ((amode & MPI_MODE_RDONLY) != 0 || given_.romio_ds_write == Choice::disable) return;
  const bool wants_locks = file_system_ == FileSystem::local || file_system_ == FileSystem::nfs ||
                           given_.romio_ds_write == Choice::enable;
  if (!on_any_rank(!storage.can_map())) {
    sieving = Sieving::mapped;
  } else if (wants_locks && !on_any_rank(!storage.readable() || storage.has_local_locks()) &&
             probe_locks().seen_by_all) {
    sieving = Sieving::locked;
    locks_reach_all = true;
  }
}

// The standard asks for the same values on all ranks. Where they differ, rank 0's are used.
void File::take_hints(const comm::Info* info) {
  const comm::Info::Entries before = given_.entries();
  if (info != nullptr) given_.take(info->entries(), comm->size(), comm->rank == 0);
  comm::set_hints(*comm, info);
  has_only_host_buffers = comm->has_only_host_buffers.load();
  const comm::Info::Entries own = given_.entries();
  pt2pt::run_task(*comm->channel, coll::bcast(*comm, &given_, sizeof given_, 0));
  const comm::Info::Entries first = given_.entries();
  for (const auto& entry : own) {
    if (std::ranges::count(before, entry) + std::ranges::count(first, entry) == 0)
      warn_of_hint(entry.first, entry.second,
                   "is ignored, since rank 0 has another value; give the same on all ranks");
  }
}

// Works out what is in force, and warns where that is not what was given.
void File::apply_hints() {
  const auto overrule = [&](const char* key, Count given, Count actual, const char* reason) {
    if (comm->rank == 0 && given != 0 && given != actual) warn_of_hint(key, std::to_string(given), reason);
  };
  hints = given_;
  // Where the file system has no stripes, the unit still aligns the domains.
  hints.striping = {actual_striping_.unit != 0 ? actual_striping_.unit : given_.striping.unit,
                    actual_striping_.factor};
  overrule("striping_unit", given_.striping.unit, hints.striping.unit,
           "is ignored; the file has another, and only a new file on Lustre takes a multiple of 64K");
  if (given_.striping.factor != -1 || file_system_ != FileSystem::lustre)
    overrule("striping_factor", given_.striping.factor, hints.striping.factor,
             "is ignored; only a new file on Lustre takes it, up to the number of servers");
  hints.cb_nodes = aggregator_count(hints, nodes.get(), comm->size());
  if (std::ssize(aggregators) != hints.cb_nodes)
    aggregators = choose_aggregators(hints.cb_nodes, nodes.get(), comm->size());
  if (sieving != Sieving::none || (amode & MPI_MODE_RDONLY) != 0) return;
  hints.romio_ds_write = Choice::disable;
  if (comm->rank == 0 && given_.romio_ds_write == Choice::enable)
    warn_of_hint("romio_ds_write", "enable",
                 "is ignored; give it to MPI_File_open, for a file that all may read, on a file system whose "
                 "locks reach all nodes");
}

void File::set_info(const comm::Info* info) {
  finish_pending();
  take_hints(info);
  apply_hints();
}

Ref<comm::Info> File::info() const {
  auto used = make<comm::Info>(hints.entries());
  used->set("filename", name.substr(0, MPI_MAX_INFO_VAL - 1));
  for (const auto& [key, value] : comm::hints_of(*comm)->entries()) {
    if (key.ends_with("memory_alloc_kinds")) used->set(key, value);
  }
  return used;
}

}  // namespace vb::io
