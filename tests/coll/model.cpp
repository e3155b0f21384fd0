#include "coll/model.hpp"

#include <algorithm>
#include <cstring>

#include "base/setting.hpp"

namespace {

using Item = unsigned;
constexpr Item untouched = 0xdeadbeef;
constexpr int everyone = -1;

Item value(int round, int from, int to, int index) {
  return (((round * 131 + from) * 257U + to) * 65599U + index) * 2654435761U;
}

// An item as the map x -> a x + b on 16 bits, with a odd: composing such maps is associative, but not
// commutative.
Item compose(Item f, Item g) {
  const Item a = f >> 16 | 1;
  return (a * (g >> 16 | 1)) << 16 | ((a * g + f) & 0xffff);
}

MPI_Datatype with_gap() {
  static MPI_Datatype type = [] {
    MPI_Datatype made = MPI_DATATYPE_NULL;
    MPI_Type_create_resized(MPI_UNSIGNED, 0, 2 * sizeof(Item), &made);
    MPI_Type_commit(&made);
    return made;
  }();
  return type;
}

MPI_Op operation(const Case& test) {
  static MPI_Op composition = [] {
    MPI_Op made = MPI_OP_NULL;
    const auto function = [](void* in, void* inout, int* length, MPI_Datatype* type) {
      const int stride = *type == MPI_UNSIGNED ? 1 : 2;
      auto *left = static_cast<Item*>(in), *right = static_cast<Item*>(inout);
      for (int i = 0; i < *length * stride; i += stride) right[i] = compose(left[i], right[i]);
    };
    MPI_Op_create(function, 0, &made);
    return made;
  }();
  return test.ordered ? composition : MPI_SUM;
}

// An array argument of either width.
struct Numbers {
  void add(int number) {
    narrow.push_back(number);
    wide.push_back(number);
  }
  operator const int*() const { return narrow.data(); }      // NOLINT(google-explicit-constructor)
  operator const MPI_Count*() const { return wide.data(); }  // NOLINT(google-explicit-constructor)
  std::vector<int> narrow;
  std::vector<MPI_Count> wide;
};

using Values = std::function<Item(int block, int index)>;

// A buffer of blocks, and what it should hold after the call.
class Side {
 public:
  // `scattered` blocks lie in reverse order, with a spare item after each.
  Side(int blocks, const std::function<int(int)>& count_of, bool gaps, bool scattered = false)
      : type(gaps ? with_gap() : MPI_UNSIGNED), types(blocks, type), stride_(gaps ? 2 : 1) {
    int total = 0;
    for (int block = 0; block < blocks; ++block) total += count_of(block) + (scattered ? 1 : 0);
    for (int block = 0, before = 0; block < blocks; ++block) {
      const int room = count_of(block) + (scattered ? 1 : 0);
      const int start = scattered ? total - before - room : before;
      counts.add(count_of(block));
      displs.add(start);
      bytes.add(start * stride_ * static_cast<int>(sizeof(Item)));
      before += room;
    }
    // Two spare items at the end show a write past the buffer.
    actual_.resize(total == 0 ? 0 : static_cast<std::size_t>(total + 2) * stride_);
  }
  Side(int blocks, int count, bool gaps)
      : Side(
            blocks, [=](int) { return count; }, gaps) {}

  void* data() { return actual_.data(); }  // Null if there are no items.
  void reset() {
    std::fill(actual_.begin(), actual_.end(), untouched);
    expected_ = actual_;
  }
  // Each covers one block or all of them.
  void give(const Values& values, int only = everyone) {
    write(actual_, values, only);
    write(expected_, values, only);
  }
  void expect(const Values& values, int only = everyone) { write(expected_, values, only); }
  // The items after these must stay as they were.
  void expect_first(int items, const std::function<Item(int index)>& values) {
    for (int i = 0; i < items; ++i) expected_[static_cast<std::size_t>(i) * stride_] = values(i);
  }
  void verify() const {
    const std::size_t size = actual_.size();
    if (size == 0 || std::memcmp(actual_.data(), expected_.data(), size * sizeof(Item)) == 0) return;
    const auto [got, wanted] = std::mismatch(actual_.begin(), actual_.end(), expected_.begin());
    ADD_FAILURE() << "rank " << rank_in() << ", cell " << got - actual_.begin() << ": " << *got << " for "
                  << *wanted;
    MPI_Abort(MPI_COMM_WORLD, 1);
  }

  MPI_Datatype type;
  std::vector<MPI_Datatype> types;
  Numbers counts, displs, bytes;

 private:
  void write(std::vector<Item>& cells, const Values& values, int only) const {
    for (int block = 0; block < std::ssize(types); ++block) {
      if (only != everyone && only != block) continue;
      Item* first = cells.data() + static_cast<std::ptrdiff_t>(displs.narrow[block]) * stride_;
      const int count = counts.narrow[block];
      for (int i = 0; i < count; ++i, first += stride_) *first = values(block, i);
    }
  }
  int stride_;
  std::vector<Item> actual_, expected_;
};

// A case, as this rank sees it.
struct View : Case {
  explicit View(const Case& test) : Case(test), rank(rank_in(comm)), size(size_of(comm)), peers(size) {
    MPI_Comm_test_inter(comm, &inter);
    root %= size;
    if (inter == 0) {
      at_root = rank == root;
      return;
    }
    in_place = false;
    MPI_Comm_remote_size(comm, &peers);
    // Tests put world rank 0 first in one group, which holds the root if that is even.
    const bool root_here = (rank_in() == rank) == (test.root % 2 == 0);
    at_root = root_here && rank == root;
    faces_root = !root_here;
    root = root_here ? at_root ? MPI_ROOT : MPI_PROC_NULL : test.root % peers;
  }
  // Of the block between two ranks. It is symmetric, as MPI_IN_PLACE needs.
  int varying(int one, int other = 0) const { return count * ((one + other + 1) % 3); }
  // The reduction of the first `ranks` ranks' items.
  Item reduced(int round, int ranks, int index) const {
    Item result = value(round, 0, 0, index);
    for (int from = 1; from < ranks; ++from) {
      const Item next = value(round, from, 0, index);
      result = ordered ? compose(result, next) : result + next;
    }
    return result;
  }

  int rank, size, peers, inter = 0;
  bool at_root = false, faces_root = true;
  bool send_gaps = gaps && rank % 2 == 0, receive_gaps = gaps && rank % 3 != 2;
};

// `prepare` runs before each start, and so only after a persistent request is made.
void drive(const View& v, Side& send, Side& receive, const std::function<void(int round)>& prepare,
           const std::function<int(MPI_Request*)>& call) {
  MPI_Request request = MPI_REQUEST_NULL;
  const bool persistent = v.form == Form::persistent;
  if (persistent) {
    OK(call(&request));
  }
  for (int round = 0; round < (persistent ? 2 : 1); ++round) {
    send.reset();
    receive.reset();
    prepare(round);
    OK(persistent ? MPI_Start(&request) : call(&request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    send.verify();
    receive.verify();
  }
  if (persistent) {
    OK(MPI_Request_free(&request));
  }
}

#define FORMS(name, iname, c, ...)                                              \
  (v.form == Form::blocking      ? MPI_##name##c(__VA_ARGS__, v.comm)           \
   : v.form == Form::nonblocking ? MPI_##iname##c(__VA_ARGS__, v.comm, request) \
                                 : MPI_##name##_init##c(__VA_ARGS__, v.comm, MPI_INFO_NULL, request))
#define DRIVE(name, iname, ...)                                                               \
  drive(v, send, receive, prepare, [&](MPI_Request* request) {                                \
    return v.large ? FORMS(name, iname, _c, __VA_ARGS__) : FORMS(name, iname, , __VA_ARGS__); \
  })

void barrier(const Case& v) {
  Side none(0, 0, false);
  drive(
      View(v), none, none, [](int) {},
      [&](MPI_Request* request) {
        return v.form == Form::blocking      ? MPI_Barrier(v.comm)
               : v.form == Form::nonblocking ? MPI_Ibarrier(v.comm, request)
                                             : MPI_Barrier_init(v.comm, MPI_INFO_NULL, request);
      });
}

void bcast(const Case& test) {
  const View v(test);
  Side send(0, 0, false), receive(1, v.count, v.receive_gaps);
  const auto prepare = [&](int round) {
    const auto values = [=](int, int i) { return value(round, 0, 0, i); };
    if (v.at_root) receive.give(values);
    if (v.faces_root) receive.expect(values);
  };
  DRIVE(Bcast, Ibcast, receive.data(), v.count, receive.type, v.root);
}

// The gathers and scatters of all kinds have one block on each rank, and all of them on some.
template <bool uneven>
struct Spread : View {
  Spread(const Case& test, bool rooted)
      : View(test),
        holds_all(!rooted || at_root),
        holds_one(!rooted || faces_root),
        aliased(in_place && holds_all),
        own(uneven ? View::varying(rank) : count),
        one(holds_one && !aliased ? 1 : 0, own, send_gaps),
        all(
            holds_all ? peers : 0, [&](int r) { return uneven ? View::varying(r) : count; }, receive_gaps,
            uneven && test.root % 2 == 0) {}
  void to_gather(int round) {
    const auto values = [=](int from, int i) { return value(round, from, 0, i); };
    one.give([&](int, int i) { return values(rank, i); });
    if (aliased) all.give(values, rank);
    all.expect(values);
  }
  void to_scatter(int round) {
    all.give([=](int to, int i) { return value(round, 0, to, i); });
    one.expect([&](int, int i) { return value(round, 0, rank, i); });
  }
  // What a rank does not use is invalid.
  void* one_data() { return aliased ? MPI_IN_PLACE : one.data(); }
  int one_count() const { return holds_one && !aliased ? own : -1; }
  MPI_Datatype one_type() const { return holds_one && !aliased ? one.type : MPI_DATATYPE_NULL; }
  int all_count() const { return holds_all ? count : -1; }
  MPI_Datatype all_type() const { return holds_all ? all.type : MPI_DATATYPE_NULL; }

  bool holds_all, holds_one, aliased;
  int own;
  Side one, all;
};

#define SPREAD(varying, rooted, direction) \
  Spread<varying> v(test, rooted);         \
  Side &send = v.one, &receive = v.all;    \
  const auto prepare = [&](int round) { v.direction(round); }
#define ONE v.one_data(), v.one_count(), v.one_type()
#define ALL v.all.data(), v.all_count(), v.all_type()
#define ALL_VARYING v.all.data(), v.all.counts, v.all.displs, v.all_type()

void gather(const Case& test) {
  SPREAD(false, true, to_gather);
  DRIVE(Gather, Igather, ONE, ALL, v.root);
}
void gatherv(const Case& test) {
  SPREAD(true, true, to_gather);
  DRIVE(Gatherv, Igatherv, ONE, ALL_VARYING, v.root);
}
void scatter(const Case& test) {
  SPREAD(false, true, to_scatter);
  DRIVE(Scatter, Iscatter, ALL, ONE, v.root);
}
void scatterv(const Case& test) {
  SPREAD(true, true, to_scatter);
  DRIVE(Scatterv, Iscatterv, ALL_VARYING, ONE, v.root);
}
void allgather(const Case& test) {
  SPREAD(false, false, to_gather);
  DRIVE(Allgather, Iallgather, ONE, ALL);
}
void allgatherv(const Case& test) {
  SPREAD(true, false, to_gather);
  DRIVE(Allgatherv, Iallgatherv, ONE, ALL_VARYING);
}

template <char kind>
void alltoall(const Case& test) {
  const View v(test);
  const auto count_of = [&](int peer) { return kind == 0 ? v.count : v.varying(v.rank, peer); };
  Side send(v.in_place ? 0 : v.peers, count_of, v.send_gaps, kind == 'v');
  Side receive(v.peers, count_of, v.receive_gaps, kind == 'w');
  const auto prepare = [&](int round) {
    (v.in_place ? receive : send).give([&](int to, int i) { return value(round, v.rank, to, i); });
    receive.expect([&](int from, int i) { return value(round, from, v.rank, i); });
  };
  const void* from = v.in_place ? MPI_IN_PLACE : send.data();
  MPI_Datatype type = v.in_place ? MPI_DATATYPE_NULL : send.type;
  if constexpr (kind == 0) {
    DRIVE(Alltoall, Ialltoall, from, v.count, type, receive.data(), v.count, receive.type);
  } else if constexpr (kind == 'v') {
    DRIVE(Alltoallv, Ialltoallv, from, send.counts, send.displs, type, receive.data(), receive.counts,
          receive.displs, receive.type);
  } else {
    DRIVE(Alltoallw, Ialltoallw, from, send.counts, send.bytes, send.types.data(), receive.data(),
          receive.counts, receive.bytes, receive.types.data());
  }
}

// This rank gives `given` items, and takes `taken` from item `first` of the reduction over `ranks` ranks.
#define REDUCTION(aliased, given, taken, first, ranks)                                              \
  Side send(1, (aliased) ? 0 : (given), v.gaps), receive(1, (aliased) ? (given) : (taken), v.gaps); \
  const void* from = (aliased) ? MPI_IN_PLACE : send.data();                                        \
  const auto prepare = [&](int round) {                                                             \
    ((aliased) ? receive : send).give([&](int, int i) { return value(round, v.rank, 0, i); });      \
    if ((ranks) > 0)                                                                                \
        receive.expect_first(taken, [&](int i) { return v.reduced(round, ranks, (first) + i); });   \
  }

void reduce(const Case& test) {
  const View v(test);
  REDUCTION(v.in_place && v.at_root, v.faces_root ? v.count : 0, v.at_root ? v.count : 0, 0, v.peers);
  DRIVE(Reduce, Ireduce, from, receive.data(), v.count, send.type, operation(v), v.root);
}
void allreduce(const Case& test) {
  const View v(test);
  REDUCTION(v.in_place, v.count, v.count, 0, v.peers);
  DRIVE(Allreduce, Iallreduce, from, receive.data(), v.count, send.type, operation(v));
}
void reduce_scatter_block(const Case& test) {
  const View v(test);
  const int count = v.inter != 0 ? v.count * v.peers : v.count;  // Both groups have as many in all.
  REDUCTION(v.in_place, count * v.size, count, count * v.rank, v.peers);
  DRIVE(Reduce_scatter_block, Ireduce_scatter_block, from, receive.data(), count, send.type, operation(v));
}
void reduce_scatter(const Case& test) {
  const View v(test);
  const int total = v.count * (v.size + v.peers);
  const auto count_of = [&](int rank) { return rank + 1 < v.size ? v.varying(rank) : 0; };
  Numbers counts;
  int first = 0, sum = 0;
  for (int rank = 0; rank < v.size; ++rank) {
    if (rank == v.rank) first = sum;
    counts.add(rank + 1 < v.size ? std::min(count_of(rank), total - sum) : total - sum);
    sum += counts.narrow.back();
  }
  REDUCTION(v.in_place, total, counts.narrow[v.rank], first, v.peers);
  DRIVE(Reduce_scatter, Ireduce_scatter, from, receive.data(), counts, send.type, operation(v));
}
void scan(const Case& test) {
  const View v(test);
  REDUCTION(v.in_place, v.count, v.count, 0, v.rank + 1);
  DRIVE(Scan, Iscan, from, receive.data(), v.count, send.type, operation(v));
}
// Rank 0's buffer must stay as it was.
void exscan(const Case& test) {
  const View v(test);
  REDUCTION(v.in_place, v.count, v.count, 0, v.rank);
  DRIVE(Exscan, Iexscan, from, receive.data(), v.count, send.type, operation(v));
}

vb::Setting& setting(std::string_view name) {
  const auto& all = vb::Setting::all();
  return **std::find_if(all.begin(), all.end(), [&](const vb::Setting* one) { return one->name == name; });
}

}  // namespace

const std::vector<Collective>& collectives() {
  static const std::vector<Collective> all{{"barrier", barrier},
                                           {"bcast", bcast},
                                           {"gather", gather},
                                           {"gatherv", gatherv},
                                           {"scatter", scatter},
                                           {"scatterv", scatterv},
                                           {"allgather", allgather},
                                           {"allgatherv", allgatherv},
                                           {"alltoall", alltoall<0>},
                                           {"alltoallv", alltoall<'v'>},
                                           {"alltoallw", alltoall<'w'>},
                                           {"reduce", reduce},
                                           {"allreduce", allreduce},
                                           {"reduce_scatter", reduce_scatter},
                                           {"reduce_scatter_block", reduce_scatter_block},
                                           {"scan", scan, false},
                                           {"exscan", exscan, false}};
  return all;
}

void check_neighbour_collectives(const Case& test, const std::vector<int>& sources,
                                 const std::vector<int>& arrives, int outdegree) {
  const View v(test);
  const auto indegree = static_cast<int>(sources.size());
  for (const int kind : {0, 1, 2, 3, 4}) {
    const bool gathers = kind < 2, varying = kind != 0 && kind != 2;
    const auto count_of = [&](int from, int block) {
      return varying ? v.varying(from + 3, gathers ? 0 : block) : v.count;
    };
    Side send(
        gathers ? 1 : outdegree, [&](int block) { return count_of(v.rank, block); }, v.send_gaps, kind == 3);
    Side receive(
        indegree, [&](int block) { return count_of(sources[block], arrives[block]); }, v.receive_gaps,
        varying);
    const auto prepare = [&](int round) {
      send.give([&](int block, int i) { return value(round, v.rank, block, i); });
      receive.expect([&](int block, int i) {
        return sources[block] == MPI_PROC_NULL
                   ? untouched
                   : value(round, sources[block], gathers ? 0 : arrives[block], i);
      });
    };
    if (kind == 0)
      DRIVE(Neighbor_allgather, Ineighbor_allgather, send.data(), v.count, send.type, receive.data(), v.count,
            receive.type);
    if (kind == 1)
      DRIVE(Neighbor_allgatherv, Ineighbor_allgatherv, send.data(), count_of(v.rank, 0), send.type,
            receive.data(), receive.counts, receive.displs, receive.type);
    if (kind == 2)
      DRIVE(Neighbor_alltoall, Ineighbor_alltoall, send.data(), v.count, send.type, receive.data(), v.count,
            receive.type);
    if (kind == 3)
      DRIVE(Neighbor_alltoallv, Ineighbor_alltoallv, send.data(), send.counts, send.displs, send.type,
            receive.data(), receive.counts, receive.displs, receive.type);
    if (kind == 4)
      DRIVE(Neighbor_alltoallw, Ineighbor_alltoallw, send.data(), send.counts, send.bytes, send.types.data(),
            receive.data(), receive.counts, receive.bytes, receive.types.data());
  }
}

Override::Override(std::string_view name, std::string_view value)
    : name_(name), old_(setting(name).value_text()) {
  EXPECT_TRUE(setting(name).parse(value)) << name << " = " << value;
}

Override::~Override() { setting(name_).parse(old_); }
