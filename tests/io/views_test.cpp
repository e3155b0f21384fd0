// Views, aggregation and data representations.
#include <array>
#include <random>

#include "io/files.hpp"

namespace {

using Views = FileTest;

// Runs of random lengths go to random ranks, or to none. A plain array says what the file must hold.
TEST_F(Views, InterleavedWritesAndReadsMatchAModel) {
  const Tally aggregated("io_aggregated_bytes");
  for (unsigned seed = 0; seed < (std::getenv("VERBENA_DEVICE") != nullptr ? 4 : 40); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_buffer_size", std::to_string(4096 + below(9000)).c_str());
    MPI_Info_set(info, "cb_nodes", std::to_string(1 + below(size)).c_str());
    MPI_Info_set(info, "striping_unit", std::to_string(4096 << below(3)).c_str());
    for (const char* key : {"romio_cb_read", "romio_cb_write"})
      MPI_Info_set(info, key, below(4) != 0 ? "enable" : "automatic");
    MPI_Info_set(info, "romio_ds_read", std::array{"enable", "disable", "automatic"}[below(3)]);
    for (const char* key : {"ind_rd_buffer_size", "ind_wr_buffer_size"})
      MPI_Info_set(info, key, std::to_string(4096 + below(9000)).c_str());
    OK(MPI_File_set_info(file, info));
    MPI_Info_free(&info);

    const int longest = 1 << below(9), tiles = 1 + below(4), shift = below(5), gap = 1 + below(2);
    Ints owners, lengths, starts;
    for (int run = below(120); run >= 0; --run) {
      const int owner = below(size + 1), length = 1 + below(longest);
      if (owner == rank) lengths.push_back(length), starts.push_back(static_cast<int>(owners.size()));
      owners.insert(owners.end(), length, owner);
    }
    Ints model(shift + tiles * owners.size(), -1), data;
    OK(view(0, MPI_INT, MPI_INT));
    OK(MPI_File_set_size(file, 0));
    if (rank == 0) {
      OK(MPI_File_write(file, model.data(), model.size(), MPI_INT, &status));
    }
    for (int at = shift; at < std::ssize(model); ++at) {
      const int owner = owners[(at - shift) % owners.size()];
      if (owner != size) model[at] = at;
      if (owner == rank) data.push_back(at), data.resize(data.size() + gap - 1);
    }

    MPI_Datatype runs = MPI_DATATYPE_NULL, tile = MPI_DATATYPE_NULL, item = MPI_DATATYPE_NULL;
    MPI_Type_indexed(lengths.size(), lengths.data(), starts.data(), MPI_INT, &runs);
    MPI_Type_create_resized(runs, 0, owners.size() * sizeof(int), &tile);
    MPI_Type_create_resized(MPI_INT, 0, gap * sizeof(int), &item);
    MPI_Type_commit(&item);
    OK(view(shift * sizeof(int), MPI_INT, tile = committed(tile)));
    const int count = static_cast<int>(data.size()) / gap;
    MPI_Request request = MPI_REQUEST_NULL;
    const bool blocks = below(2) != 0, together = below(3) != 0;
    OK(blocks ? (together ? MPI_File_write_all : MPI_File_write)(file, data.data(), count, item, &status)
              : (together ? MPI_File_iwrite_all : MPI_File_iwrite)(file, data.data(), count, item, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    ASSERT_EQ(stored(), model);
    const int skipped = count / 3;
    Ints back(data.size() - skipped * gap);
    if (below(3) == 0) {
      OK(MPI_File_read_at_all_begin(file, skipped, back.data(), count - skipped, item));
      OK(MPI_File_read_at_all_end(file, back.data(), &status));
    } else {
      OK((below(2) != 0 ? MPI_File_read_at_all : MPI_File_read_at)(file, skipped, back.data(),
                                                                   count - skipped, item, &status));
    }
    ASSERT_EQ(back, Ints(data.begin() + skipped * gap, data.end()));
    MPI_Offset byte = 0;
    OK(MPI_File_get_byte_offset(file, skipped, &byte));
    EXPECT_TRUE(count == 0 || byte == back[0] * MPI_Offset{sizeof(int)});
    for (MPI_Datatype* type : {&runs, &tile, &item}) MPI_Type_free(type);
  }
  EXPECT_TRUE(size == 1 || rank != 0 || aggregated() > 0);
}

TEST_F(Views, AFileTypeMustGoForwards) {
  const auto try_blocks = [&](Ints lengths, Ints starts) {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_indexed(2, lengths.data(), starts.data(), MPI_INT, &type);
    const int code = view(0, MPI_INT, type = committed(type));
    MPI_Type_free(&type);
    return code;
  };
  FAILS_WITH(MPI_ERR_IO, try_blocks({1, 1}, {-2, 2}));
  FAILS_WITH(MPI_ERR_IO, try_blocks({1, 1}, {3, 0}));
  FAILS_WITH(MPI_ERR_IO, try_blocks({3, 1}, {0, 1}));
  FAILS_WITH(MPI_ERR_UNSUPPORTED_DATAREP, view(0, MPI_INT, MPI_INT, "unknown"));
  OK(MPI_File_write(file, counting(3, 0).data(), 3, MPI_INT, &status));
  OK(open(MPI_MODE_RDONLY));
  FAILS_WITH(MPI_ERR_IO, try_blocks({1, 1}, {3, 0}));
  OK(try_blocks({3, 1}, {0, 1}));
  Ints data(4);
  OK(MPI_File_read_all(file, data.data(), 4, MPI_INT, &status));
  EXPECT_EQ(data, (Ints{0, 1, 2, 1}));
}

// These bytes are the stored format: every release must read them.
TEST_F(Views, External32IsBigEndianWithFourByteLongs) {
  MPI_Datatype spaced = MPI_DATATYPE_NULL, etype = MPI_DATATYPE_NULL, filetype = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_LONG, &spaced);
  OK(view(1, MPI_LONG, spaced = committed(spaced), "external32"));
  MPI_Aint extent = 0;
  OK(MPI_File_get_type_extent(file, spaced, &extent));
  EXPECT_EQ(extent, 12);
  std::vector<long> data{0x01020304, -2};
  if (rank == 0) {
    OK(MPI_File_write(file, data.data(), 2, MPI_LONG, &status));
  }
  EXPECT_EQ(stored<std::uint8_t>(),
            (std::vector<std::uint8_t>{0, 1, 2, 3, 4, 0, 0, 0, 0, 255, 255, 255, 254}));
  data.assign(3, 7);
  OK(MPI_File_read_at_all(file, 0, data.data(), 3, MPI_LONG, &status));
  EXPECT_EQ(data, (std::vector<long>{0x01020304, -2, 7}));
  EXPECT_EQ(count_in(status, MPI_LONG), 2);

  MPI_Offset disp = 0;
  char datarep[MPI_MAX_DATAREP_STRING];
  OK(MPI_File_get_view(file, &disp, &etype, &filetype, datarep));
  EXPECT_EQ(std::tuple(disp, etype, std::string(datarep)), std::tuple(1, MPI_LONG, "external32"));
  OK(MPI_Type_free(&filetype));
  MPI_Type_free(&spaced);
}

// A long has the size of an int in external32, so a file type of longs must lie as the same one of ints does.
TEST_F(Views, EveryConstructorIsScaledToTheRepresentation) {
  const std::array<int, 2> lengths{2, 1}, places{1, 5}, sizes{4, 6}, grid{2, 2};
  const std::array<int, 2> distribs{MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}, dargs{3, 2};
  const std::array<MPI_Count, 2> large_sizes{4, 6}, large_lengths{2, 1}, large_places{1, 5};
  const std::array<MPI_Aint, 2> bytes{8, 40};
  const auto construct = [&](int which, MPI_Datatype old, MPI_Datatype* made) {
    switch (which) {
      case 0:
        return MPI_Type_vector(3, 2, 5, old, made);
      case 1:
        return MPI_Type_indexed(2, lengths.data(), places.data(), old, made);
      case 2:
        return MPI_Type_create_hindexed(2, lengths.data(), bytes.data(), old, made);
      case 3:
        return MPI_Type_create_indexed_block(2, 3, places.data(), old, made);
      case 4:
        return MPI_Type_create_subarray(2, sizes.data(), lengths.data(), places.data(), MPI_ORDER_FORTRAN,
                                        old, made);
      case 5:
        return MPI_Type_create_subarray_c(2, large_sizes.data(), large_lengths.data(), large_places.data(),
                                          MPI_ORDER_C, old, made);
      case 6:
        return MPI_Type_create_darray(4, 1, 2, sizes.data(), distribs.data(), dargs.data(), grid.data(),
                                      MPI_ORDER_C, old, made);
      default:
        return MPI_Type_create_darray_c(4, 2, 2, large_sizes.data(), distribs.data(), dargs.data(),
                                        grid.data(), MPI_ORDER_FORTRAN, old, made);
    }
  };
  for (int which = 0; which < 8; ++which) {
    std::array<std::array<MPI_Offset, 16>, 2> offsets{};
    for (const bool longs : {false, true}) {
      MPI_Datatype etype = longs ? MPI_LONG : MPI_INT, filetype = MPI_DATATYPE_NULL;
      OK(construct(which, etype, &filetype));
      OK(view(0, etype, filetype = committed(filetype), longs ? "external32" : "native"));
      for (int i = 0; i < 16; ++i) OK(MPI_File_get_byte_offset(file, i, &offsets[longs ? 1 : 0][i]));
      OK(MPI_Type_free(&filetype));
    }
    EXPECT_EQ(offsets[0], offsets[1]) << "constructor " << which;
  }
}

// Ints are shorts in the file.
template <bool writing, class Length>
int convert(void* memory, MPI_Datatype /*type*/, Length count, void* in_file, MPI_Offset position,
            void* /*state*/) {
  int* ints = static_cast<int*>(memory) + position;
  auto* shorts = static_cast<short*>(in_file);
  if (writing && ints[0] < 0) return MPI_ERR_OTHER;
  writing ? void(std::copy_n(ints, count, shorts)) : void(std::copy_n(shorts, count, ints));
  return MPI_SUCCESS;
}

int short_extent(MPI_Datatype /*type*/, MPI_Aint* extent, void* /*state*/) {
  *extent = sizeof(short);
  return MPI_SUCCESS;
}

TEST_F(Views, AUsersRepresentation) {
  OK(MPI_Register_datarep("short", convert<false>, convert<true>, short_extent, nullptr));
  OK(MPI_Register_datarep_c("short_c", convert<false>, convert<true>, short_extent, nullptr));
  FAILS_WITH(MPI_ERR_DUP_DATAREP, MPI_Register_datarep("short", nullptr, nullptr, short_extent, nullptr));
  for (const char* datarep : {"short", "short_c"}) {
    OK(MPI_File_set_size(file, 0));
    OK(view(0, MPI_INT, MPI_INT, datarep));
    MPI_Count extent = 0;
    OK(MPI_File_get_type_extent_c(file, MPI_INT, &extent));
    EXPECT_EQ(extent, 2);
    Ints data = counting(2, 2 * rank);
    OK(MPI_File_write_ordered(file, data.data(), 2, MPI_INT, &status));
    const auto shorts = stored<short>();
    EXPECT_EQ(Ints(shorts.begin(), shorts.end()), counting(2 * size, 0));
    OK(MPI_File_read_at(file, 0, data.data(), 2, MPI_INT, &status));
    EXPECT_EQ(data, counting(2, 0));
    data[0] = rank == 0 ? -1 : 1;
    FAILS_WITH(MPI_ERR_CONVERSION, MPI_File_write_all(file, data.data(), 2, MPI_INT, &status));
  }
}

}  // namespace
