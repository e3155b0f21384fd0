// One way of a ping-pong with the same layout at both ends: as a datatype, and packed by the loop that a
// user would write instead.
#include <stdlib.h>
#include <string.h>

#include "bench.h"

enum { side = 96, particles = 8192 };

typedef struct {
  char kind;
  double mass;
  int id;
} Particle;

typedef struct {
  const char* name;
  int extent, bytes;
  MPI_Datatype (*make_type)(void);
  void (*copy)(char* spread, char* packed, bool packing);
} Layout;

// Inlined, so that each layout's loops have constant sizes.
static inline void copy_blocks(char* spread, char* packed, bool packing, size_t count, size_t block,
                               size_t stride) {
  if (packing) {
    for (size_t i = 0; i < count; ++i) memcpy(packed + i * block, spread + i * stride, block);
  } else {
    for (size_t i = 0; i < count; ++i) memcpy(spread + i * stride, packed + i * block, block);
  }
}

static MPI_Datatype every_other(int count, int doubles) {
  MPI_Datatype type;
  MPI_Type_vector(count, doubles, 2 * doubles, MPI_DOUBLE, &type);
  return type;
}

static MPI_Datatype small_type(void) { return every_other(32768, 1); }
static void copy_small(char* spread, char* packed, bool packing) {
  copy_blocks(spread, packed, packing, 32768, 8, 16);
}

static MPI_Datatype large_type(void) { return every_other(256, 512); }
static void copy_large(char* spread, char* packed, bool packing) {
  copy_blocks(spread, packed, packing, 256, 4096, 8192);
}

static MPI_Datatype face_type(void) {
  const int sizes[] = {side, side, side};
  const int face[] = {side, side, 2};
  const int starts[] = {0, 0, 0};
  MPI_Datatype type;
  MPI_Type_create_subarray(3, sizes, face, starts, MPI_ORDER_C, MPI_DOUBLE, &type);
  return type;
}

static void copy_face(char* spread, char* packed, bool packing) {
  copy_blocks(spread, packed, packing, side * side, 16, side * 8);
}

static MPI_Datatype particles_type(void) {
  const int lengths[] = {1, 1, 1};
  const MPI_Aint offsets[] = {offsetof(Particle, kind), offsetof(Particle, mass), offsetof(Particle, id)};
  const MPI_Datatype fields[] = {MPI_CHAR, MPI_DOUBLE, MPI_INT};
  MPI_Datatype particle;
  MPI_Datatype type;
  MPI_Type_create_struct(3, lengths, offsets, fields, &particle);
  MPI_Type_contiguous(particles, particle, &type);
  MPI_Type_free(&particle);
  return type;
}

static void copy_particles(char* spread, char* packed, bool packing) {
  for (size_t i = 0; i < particles; ++i, spread += sizeof(Particle), packed += 13) {
    copy_blocks(spread + offsetof(Particle, kind), packed, packing, 1, 1, 0);
    copy_blocks(spread + offsetof(Particle, mass), packed + 1, packing, 1, 12, 0);
  }
}

static void fill(char* bytes, int count, int seed) {
  for (int i = 0; i < count; ++i) bytes[i] = (char)((i + seed) % 127);
}

static void ping_pong(const Layout* layout, bool by_hand) {
  char* data = allocate(layout->extent);
  char* expected = allocate(layout->extent);
  char* packed = allocate(layout->bytes);
  // Both ranks must end with rank 0's elements and their own gaps.
  fill(data, layout->extent, 0);
  layout->copy(data, packed, true);
  fill(data, layout->extent, rank);
  fill(expected, layout->extent, rank);
  layout->copy(expected, packed, false);

  MPI_Datatype type = layout->make_type();
  MPI_Type_commit(&type);
  char* buffer = by_hand ? packed : data;
  const int count = by_hand ? layout->bytes : 1;
  MPI_Datatype sent = by_hand ? MPI_BYTE : type;
  for (long n; (n = next_batch(2)) > 0;) {
    for (long turn = 0; turn < 2 * n; ++turn) {
      expected[0] = (char)((expected[0] + 1) % 127);
      if (turn % 2 == rank) {
        data[0] = expected[0];
        if (by_hand) layout->copy(data, packed, true);
        MPI_Send(buffer, count, sent, 1 - rank, 0, MPI_COMM_WORLD);
      } else {
        MPI_Recv(buffer, count, sent, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (by_hand) layout->copy(data, packed, false);
        CHECK(data[0] == expected[0]);
      }
    }
  }
  CHECK(memcmp(data, expected, layout->extent) == 0);
  MPI_Type_free(&type);
  free(packed);
  free(expected);
  free(data);
}

void datatype_rows(void) {
  static const Layout layouts[] = {
      {"vector-8", 512 * kib, 256 * kib, small_type, copy_small},
      {"vector-4k", 2 * mib, mib, large_type, copy_large},
      {"face", side * side * side * 8, side * side * 16, face_type, copy_face},
      {"structs", particles * sizeof(Particle), particles * 13, particles_type, copy_particles},
  };
  for (size_t i = 0; i < sizeof layouts / sizeof *layouts; ++i) {
    if (begin_row("%s", layouts[i].name)) ping_pong(&layouts[i], false);
    if (begin_row("%s-by-hand", layouts[i].name)) ping_pong(&layouts[i], true);
  }
}
