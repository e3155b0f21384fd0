#include "dtype/model.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>

#include "dtype/buffer.hpp"

namespace {

using Ints = std::vector<int>;

// Appends, in storage order, the items of an array whose index in each dimension is among the chosen.
Model select(const Model& old, Ints sizes, std::vector<Ints> chosen, int order) {
  if (order == MPI_ORDER_FORTRAN) {
    std::ranges::reverse(sizes);
    std::ranges::reverse(chosen);
  }
  Ints items{0};
  MPI_Count total = 1;
  for (std::size_t d = 0; d < sizes.size(); total *= sizes[d++]) {
    for (const int outer : std::exchange(items, {})) {
      for (const int index : chosen[d]) items.push_back(outer * sizes[d] + index);
    }
  }
  Model model;
  const MPI_Count extent = old.extent();
  for (const int item : items) model.append(old, item * extent);
  model.mark(0, total * extent);
  return model;
}

}  // namespace

void Model::append(const Model& other, MPI_Count displacement, MPI_Count copies) {
  for (const MPI_Count step = other.extent(); copies > 0; --copies, displacement += step) {
    for (const Entry& entry : other.entries)
      entries.push_back({entry.at + displacement, entry.size, entry.alignment});
    for (const MPI_Count marker : other.lower_markers) lower_markers.push_back(marker + displacement);
    for (const MPI_Count marker : other.upper_markers) upper_markers.push_back(marker + displacement);
  }
}

void Model::mark(MPI_Count lb, MPI_Count extent) {
  lower_markers = {lb};
  upper_markers = {lb + extent};
}

Model Model::times(MPI_Count count) const {
  Model items;
  items.append(*this, 0, count);
  return items;
}

MPI_Count Model::size() const {
  MPI_Count size = 0;
  for (const Entry& entry : entries) size += entry.size;
  return size;
}

MPI_Count Model::true_lb() const {
  MPI_Count lb = entries.empty() ? 0 : INT64_MAX;
  for (const Entry& entry : entries) lb = std::min(lb, entry.at);
  return lb;
}

MPI_Count Model::true_ub() const {
  MPI_Count ub = entries.empty() ? 0 : INT64_MIN;
  for (const Entry& entry : entries) ub = std::max(ub, entry.at + entry.size);
  return ub;
}

MPI_Count Model::lb() const { return lower_markers.empty() ? true_lb() : std::ranges::min(lower_markers); }

MPI_Count Model::extent() const {
  if (!upper_markers.empty()) return std::ranges::max(upper_markers) - lb();
  MPI_Count extent = true_ub() - true_lb();
  for (const Entry& entry : entries) extent += (entry.alignment - extent % entry.alignment) % entry.alignment;
  return extent;
}

bool Model::overlaps() const {
  std::vector<Entry> sorted = entries;
  std::ranges::sort(sorted, {}, &Entry::at);
  return std::ranges::adjacent_find(sorted, [](Entry a, Entry b) { return a.at + a.size > b.at; }) !=
         sorted.end();
}

Memory Model::memory(unsigned seed) const { return noise(true_ub() - true_lb(), seed); }

void* Model::origin(Memory& memory) const { return vb::dtype::Buffer::offset(memory.data(), -true_lb()); }

Memory Model::pack(const Memory& memory) const {
  Memory stream(size());
  std::uint8_t* out = stream.data();
  const MPI_Count low = true_lb();
  for (const Entry& entry : entries)
    std::memcpy(std::exchange(out, out + entry.size), &memory[entry.at - low], entry.size);
  return stream;
}

void Model::unpack(const Memory& stream, Memory& memory) const {
  const MPI_Count low = true_lb();
  MPI_Count at = 0;
  for (const Entry& entry : entries) {
    const MPI_Count length = std::min(entry.size, std::ssize(stream) - at);
    if (length > 0) std::memcpy(&memory[entry.at - low], &stream[at], length);
    at += length;
  }
}

// A stretch of prime length, repeated: that is quick in an emulator, and no stride lines up with it.
Memory noise(std::size_t size, unsigned seed) {
  Memory bytes(size);
  const std::size_t period = std::min<std::size_t>(size, 4099);
  std::minstd_rand random(seed + 1);
  std::generate_n(bytes.data(), period, [&] { return random() >> 8; });
  for (std::size_t at = period; at < size; at += period)
    std::memcpy(&bytes[at], bytes.data(), std::min(period, size - at));
  return bytes;
}

Counts measures(MPI_Datatype type) {
  Counts found(5, -1);
  MPI_Type_size_c(type, found.data());
  MPI_Type_get_extent_c(type, &found[1], &found[2]);
  MPI_Type_get_true_extent_c(type, &found[3], &found[4]);
  return found;
}

Generator::~Generator() {
  for (MPI_Datatype& type : made_) MPI_Type_free(&type);
}

Model Generator::keep(Model model, int code) {
  EXPECT_TRUE(has_class(code, MPI_SUCCESS));
  MPI_Type_commit(&model.type);
  made_.push_back(model.type);
  return model;
}

Model Generator::leaf() {
  if (leaf_bytes_ > 0) {
    Model model{.entries = {{0, leaf_bytes_, 1}}};
    const int code = MPI_Type_contiguous(leaf_bytes_, MPI_BYTE, &model.type);
    return keep(model, code);
  }
  const std::array<Model, 8> leaves{{{MPI_CHAR, {{0, 1, 1}}},
                                     {MPI_SHORT, {{0, 2, 2}}},
                                     {MPI_INT, {{0, 4, 4}}},
                                     {MPI_DOUBLE, {{0, 8, 8}}},
                                     {MPI_C_DOUBLE_COMPLEX, {{0, 16, 8}}},
                                     {MPI_LONG_DOUBLE, {{0, 16, 16}}},
                                     {MPI_SHORT_INT, {{0, 2, 2}, {4, 4, 4}}},
                                     {MPI_DOUBLE_INT, {{0, 8, 8}, {8, 4, 4}}}}};
  return leaves[between(0, 7)];
}

Model Generator::vector(const Model& old) {
  const int form = between(0, 2), count = between(0, 6);
  const int length = form == 0 ? 1 : between(0, old.entries.size() == 1 ? 20 : 3);
  const int stride = form == 0 ? 1 : between(0, 1) == 0 ? between(-4, 4) : length + between(0, 2);
  const MPI_Aint bytes = stride * old.extent() + (form == 2 ? between(0, 3) : 0);
  Model model;
  for (int i = 0; i < count; ++i) model.append(old, i * bytes, length);
  const int code = form == 0   ? MPI_Type_contiguous(count, old.type, &model.type)
                   : form == 1 ? MPI_Type_vector(count, length, stride, old.type, &model.type)
                               : MPI_Type_create_hvector(count, length, bytes, old.type, &model.type);
  return keep(model, code);
}

Model Generator::indexed(const Model& old) {
  const bool in_bytes = between(0, 1) == 0, equal = between(0, 1) == 0;
  const int count = between(0, old.entries.size() <= 2 ? 30 : 4), length = between(0, 2);
  const int least_gap = between(-3, 1), most_gap = std::max(least_gap, between(0, 2));
  Ints lengths, indices;
  std::vector<MPI_Aint> offsets;
  Model model;
  for (int i = 0, next = between(-3, 3); i < count; ++i) {
    lengths.push_back(equal ? length : between(0, 3));
    indices.push_back(next);
    offsets.push_back(next * old.extent() + (in_bytes ? i / 3 : 0));
    model.append(old, offsets[i], lengths[i]);
    next += lengths[i] + between(least_gap, most_gap);
  }
  MPI_Datatype* made = &model.type;
  const int code =
      in_bytes ? equal ? MPI_Type_create_hindexed_block(count, length, offsets.data(), old.type, made)
                       : MPI_Type_create_hindexed(count, lengths.data(), offsets.data(), old.type, made)
      : equal ? MPI_Type_create_indexed_block(count, length, indices.data(), old.type, made)
               : MPI_Type_indexed(count, lengths.data(), indices.data(), old.type, made);
  return keep(model, code);
}

Model Generator::structure(int depth) {
  Ints lengths;
  std::vector<MPI_Aint> offsets;
  std::vector<MPI_Datatype> types;
  Model model;
  const int count = between(0, 4);
  for (int i = 0; i < count; ++i) {
    const Model member = any(between(0, depth));
    lengths.push_back(between(0, 2));
    types.push_back(member.type);
    offsets.push_back(between(0, 3) == 0 ? between(-60, 60)
                                         : model.true_ub() - member.true_lb() + between(0, 1));
    model.append(member, offsets[i], lengths[i]);
  }
  const int code = MPI_Type_create_struct(count, lengths.data(), offsets.data(), types.data(), &model.type);
  return keep(model, code);
}

Model Generator::resized(Model old, MPI_Count lb, MPI_Count extent) {
  old.mark(lb, extent);
  const int code = MPI_Type_create_resized(old.type, lb, extent, &old.type);
  return keep(old, code);
}

Model Generator::subarray(const Model& old) {
  const int ndims = between(1, 3), order = between(0, 1) == 0 ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
  const bool strided = between(0, 1) == 0;
  Ints sizes, subsizes, starts, strides;
  std::vector<Ints> chosen(ndims);
  for (int d = 0; d < ndims; ++d) {
    sizes.push_back(between(1, 5));
    starts.push_back(between(0, sizes[d] / 2));
    strides.push_back(strided ? std::array{-2, -1, 1, 2, 3}[between(0, 4)] : 1);
    for (int i = starts[d]; i >= 0 && i < sizes[d] && between(0, 9) > 0; i += strides[d])
      chosen[d].push_back(i);
    subsizes.push_back(static_cast<int>(chosen[d].size()));
  }
  Model model = select(old, sizes, chosen, order);
  const int code =
      strided ? MPIX_Type_create_strided_subarray(ndims, sizes.data(), subsizes.data(), starts.data(),
                                                  strides.data(), order, old.type, &model.type)
              : MPI_Type_create_subarray(ndims, sizes.data(), subsizes.data(), starts.data(), order, old.type,
                                         &model.type);
  return keep(model, code);
}

Model Generator::darray(const Model& old) {
  const int ndims = between(1, 3), order = between(0, 1) == 0 ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
  Ints sizes, distribs, dargs, psizes;
  std::vector<Ints> chosen(ndims);
  int size = 1, rank = 0;
  for (int d = 0; d < ndims; ++d) {
    sizes.push_back(between(1, 12 / ndims));
    distribs.push_back(
        std::array{MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}[between(0, 2)]);
    psizes.push_back(distribs[d] == MPI_DISTRIBUTE_NONE ? 1 : between(1, 3));
    const int usual = distribs[d] == MPI_DISTRIBUTE_CYCLIC ? 1 : (sizes[d] + psizes[d] - 1) / psizes[d];
    const int block = usual + between(0, 2), coordinate = between(0, psizes[d] - 1);
    dargs.push_back(block == usual ? MPI_DISTRIBUTE_DFLT_DARG : block);
    for (int i = 0; i < sizes[d]; ++i) {
      if (i / block % psizes[d] == coordinate) chosen[d].push_back(i);
    }
    size *= psizes[d];
    rank = rank * psizes[d] + coordinate;
  }
  Model model = select(old, sizes, chosen, order);
  const int code = MPI_Type_create_darray(size, rank, ndims, sizes.data(), distribs.data(), dargs.data(),
                                          psizes.data(), order, old.type, &model.type);
  return keep(model, code);
}

Model Generator::any(int depth) {
  if (depth == 0) return leaf();
  const int constructor = between(0, 10);
  if (constructor < 2) return structure(depth - 1);
  Model old = any(depth - 1);
  if (constructor == 2 || old.entries.size() > 100 || old.lower_markers.size() > 100) {
    const int code = MPI_Type_dup(old.type, &old.type);
    return keep(old, code);
  }
  if (constructor == 3) return resized(old, between(-9, 9), between(-1, 2) * old.extent() + between(0, 2));
  if (constructor == 4) return subarray(old);
  if (constructor == 5) return darray(old);
  return constructor < 8 ? indexed(old) : vector(old);
}

Model Generator::receivable(int depth) {
  for (;;) {
    const Model model = any(depth);
    const MPI_Count span = model.true_ub() - model.true_lb();
    if (span == 0 || span > 6 * model.size() || model.overlaps()) continue;
    return resized(model, between(-9, 9), (span + between(0, 2)) * (between(0, 3) == 0 ? -1 : 1));
  }
}
