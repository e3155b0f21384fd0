// Attributes, names and info objects.
#include "comm/objects.hpp"

namespace {

// Both callbacks' extra state.
struct Log {
  std::vector<void*> deleted;
  int copy_result = MPI_SUCCESS, delete_result = MPI_SUCCESS;
};

template <class H>
int copy_next(H /*object*/, int /*keyval*/, void* log, void* in, void* out, int* flag) {
  *static_cast<char**>(out) = static_cast<char*>(in) + 1;
  *flag = 1;
  return static_cast<Log*>(log)->copy_result;
}

template <class H>
int note_delete(H /*object*/, int /*keyval*/, void* value, void* state) {
  auto& log = *static_cast<Log*>(state);
  if (log.delete_result == MPI_SUCCESS) log.deleted.push_back(value);
  return log.delete_result;
}

// Returns null if the attribute is not set.
template <class H>
void* attribute(int (*get)(H, int, void*, int*), std::type_identity_t<H> object, int keyval) {
  void* value = nullptr;
  int flag = -1;
  EXPECT_EQ(get(object, keyval, &value, &flag), MPI_SUCCESS);
  EXPECT_EQ(flag, value != nullptr ? 1 : 0);
  return value;
}

char cells[8];

TEST(Attributes, FollowTheirCallbacksAndOutliveTheirKey) {
  Log log;
  int keys[3];
  OK(MPI_Comm_create_keyval(copy_next, note_delete, &keys[0], &log));
  OK(MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_delete, &keys[1], &log));
  OK(MPI_Keyval_create(MPI_NULL_COPY_FN, MPI_NULL_DELETE_FN, &keys[2], nullptr));
  OwnedComm original, copy;
  OK(MPI_Comm_dup(MPI_COMM_WORLD, original.out()));
  OK(MPI_Comm_set_attr(original, keys[0], cells + 7));
  OK(MPI_Comm_set_attr(original, keys[0], cells));
  OK(MPI_Comm_set_attr(original, keys[1], cells + 2));
  OK(MPI_Attr_put(original, keys[2], cells + 4));
  const int freed = keys[0];
  OK(MPI_Comm_free_keyval(&keys[0]));
  EXPECT_EQ(keys[0], MPI_KEYVAL_INVALID);
  OK(MPI_Comm_dup(original, copy.out()));
  EXPECT_EQ(attribute(MPI_Comm_get_attr, copy, freed), cells + 1);
  EXPECT_EQ(attribute(MPI_Attr_get, copy, keys[2]), nullptr);
  OK(MPI_Comm_free(copy.out()));
  OK(MPI_Comm_delete_attr(original, freed));
  OK(MPI_Attr_delete(original, keys[1]));
  EXPECT_EQ(log.deleted, (std::vector<void*>{cells + 7, cells + 2, cells + 1, cells, cells + 2}));
  FAILS_WITH(MPI_ERR_KEYVAL, MPI_Comm_set_attr(original, freed, cells));
  OK(MPI_Keyval_free(&keys[2]));
}

TEST(Attributes, ACallbacksCodeReachesTheCaller) {
  Log good;
  Log bad{{}, MPI_ERR_TAG, 12345};
  int keys[2];
  OK(MPI_Comm_create_keyval(copy_next, note_delete, &keys[0], &good));
  OK(MPI_Comm_create_keyval(copy_next, note_delete, &keys[1], &bad));
  OwnedComm original, copy;
  OK(MPI_Comm_dup(MPI_COMM_WORLD, original.out()));
  for (const int key : keys) OK(MPI_Comm_set_attr(original, key, cells));
  MPI_Request request = MPI_REQUEST_NULL;
  EXPECT_EQ(MPI_Comm_idup(original, copy.out(), &request), MPI_ERR_TAG);
  EXPECT_EQ(MPI_Comm_dup(original, copy.out()), MPI_ERR_TAG);
  EXPECT_EQ(copy, MPI_COMM_NULL);
  EXPECT_EQ(good.deleted, std::vector<void*>(2, cells + 1));
  EXPECT_EQ(MPI_Comm_free(original.out()), 12345);
  EXPECT_EQ(attribute(MPI_Comm_get_attr, original, keys[1]), cells);
  bad.delete_result = MPI_SUCCESS;
}

TEST(Attributes, OnDatatypesAndWindows) {
  Log log;
  int type_key = 0;
  int win_key = 0;
  OK(MPI_Type_create_keyval(copy_next, note_delete, &type_key, &log));
  OK(MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, note_delete, &win_key, &log));
  MPI_Datatype copy = MPI_DATATYPE_NULL;
  OK(MPI_Type_set_attr(MPI_INT, type_key, cells));
  OK(MPI_Type_dup(MPI_INT, &copy));
  EXPECT_EQ(attribute(MPI_Type_get_attr, copy, type_key), cells + 1);
  OK(MPI_Type_free(&copy));
  OK(MPI_Type_delete_attr(MPI_INT, type_key));

  MPI_Win win = MPI_WIN_NULL;
  OK(MPI_Win_create(cells, sizeof cells, 1, MPI_INFO_NULL, MPI_COMM_SELF, &win));
  OK(MPI_Win_set_attr(win, win_key, cells + 2));
  EXPECT_EQ(attribute(MPI_Win_get_attr, win, win_key), cells + 2);
  EXPECT_EQ(attribute(MPI_Win_get_attr, win, MPI_WIN_BASE), cells);
  OK(MPI_Win_delete_attr(win, win_key));
  OK(MPI_Win_free(&win));
  EXPECT_EQ(log.deleted, (std::vector<void*>{cells + 1, cells, cells + 2}));

  FAILS_WITH(MPI_ERR_KEYVAL, MPI_Comm_set_attr(MPI_COMM_WORLD, type_key, cells));
  FAILS_WITH(MPI_ERR_KEYVAL, MPI_Type_free_keyval(&win_key));
  OK(MPI_Type_free_keyval(&type_key));
  OK(MPI_Win_free_keyval(&win_key));
}

TEST(Attributes, PredefinedOnesAreReadOnly) {
  const auto number = [](int key) {
    return *static_cast<int*>(attribute(MPI_Comm_get_attr, MPI_COMM_WORLD, key));
  };
  EXPECT_EQ(number(MPI_TAG_UB), INT_MAX);
  EXPECT_EQ(number(MPI_IO), MPI_ANY_SOURCE);
  EXPECT_EQ(number(MPI_UNIVERSE_SIZE), size_of());
  FAILS_WITH(MPI_ERR_KEYVAL, MPI_Comm_set_attr(MPI_COMM_WORLD, MPI_TAG_UB, cells));
}

template <class H>
std::string name_of(int (*get)(H, char*, int*), std::type_identity_t<H> object) {
  char name[MPI_MAX_OBJECT_NAME];
  int length = -1;
  EXPECT_EQ(get(object, name, &length), MPI_SUCCESS);
  EXPECT_EQ(std::strlen(name), length);
  return name;
}

TEST(Names, AreTrimmedCutAndNotInherited) {
  OwnedComm copy;
  OK(MPI_Comm_dup(MPI_COMM_WORLD, copy.out()));
  EXPECT_EQ(name_of(MPI_Comm_get_name, MPI_COMM_WORLD), "MPI_COMM_WORLD");
  EXPECT_EQ(name_of(MPI_Comm_get_name, MPI_COMM_NULL), "MPI_COMM_NULL");
  EXPECT_EQ(name_of(MPI_Comm_get_name, copy), "");
  OK(MPI_Comm_set_name(copy, " halo  "));
  EXPECT_EQ(name_of(MPI_Comm_get_name, copy), " halo");
  EXPECT_EQ(name_of(MPI_Type_get_name, MPI_SHORT), "MPI_SHORT");
  OK(MPI_Type_set_name(MPI_SHORT, std::string(500, 'n').c_str()));
  EXPECT_EQ(name_of(MPI_Type_get_name, MPI_SHORT), std::string(MPI_MAX_OBJECT_NAME - 1, 'n'));
  MPI_Win win = MPI_WIN_NULL;
  OK(MPI_Win_create(cells, sizeof cells, 1, MPI_INFO_NULL, MPI_COMM_SELF, &win));
  OK(MPI_Win_set_name(win, "cells"));
  EXPECT_EQ(name_of(MPI_Win_get_name, win), "cells");
  OK(MPI_Win_free(&win));
}

TEST(Info, LengthQueriesAndShortBuffers) {
  const OwnedInfo info = info_with({{"rock", "granite"}});
  char value[8] = "xxxxxxx";
  int length = 0;
  int flag = 0;
  OK(MPI_Info_get_string(info, "rock", &length, nullptr, &flag));
  EXPECT_EQ((Ints{flag, length}), (Ints{1, 8}));
  length = 4;
  OK(MPI_Info_get_string(info, "rock", &length, value, &flag));
  EXPECT_EQ(std::string(value, 5), std::string("gra\0x", 5));
  OK(MPI_Info_get_string(info, "Rock", &length, value, &flag));
  EXPECT_EQ((Ints{flag, length}), (Ints{0, 8}));
  OK(MPI_Info_get(info, "rock", 4, value, &flag));
  EXPECT_STREQ(value, "gran");
  OK(MPI_Info_get_valuelen(info, "rock", &length, &flag));
  EXPECT_EQ(length, 7);
}

TEST(Info, KeepsItsOrderInCopies) {
  const OwnedInfo info = info_with({{"a", "1"}, {"b", "2"}, {"c", "3"}});
  OwnedInfo copy;
  OK(MPI_Info_set(info, "b", ""));
  OK(MPI_Info_dup(info, copy.out()));
  OK(MPI_Info_delete(copy, "a"));
  char key[MPI_MAX_INFO_KEY];
  int count = 0;
  OK(MPI_Info_get_nkeys(copy, &count));
  OK(MPI_Info_get_nthkey(copy, 0, key));
  EXPECT_EQ(count, 2);
  EXPECT_STREQ(key, "b");
  EXPECT_EQ(value_of(copy, "b"), "");
  EXPECT_EQ(value_of(info, "a"), "1");
  FAILS_WITH(MPI_ERR_ARG, MPI_Info_get_nthkey(copy, -1, key));
  FAILS_WITH(MPI_ERR_INFO_NOKEY, MPI_Info_delete(copy, "a"));
  FAILS_WITH(MPI_ERR_INFO_KEY, MPI_Info_set(copy, std::string(MPI_MAX_INFO_KEY, 'k').c_str(), "v"));
  FAILS_WITH(MPI_ERR_INFO_VALUE, MPI_Info_set(copy, "k", std::string(MPI_MAX_INFO_VAL, 'v').c_str()));
}

TEST(Info, DescribesTheLaunch) {
  EXPECT_EQ(value_of(MPI_INFO_ENV, "maxprocs"), std::to_string(size_of()));
  EXPECT_TRUE(value_of(MPI_INFO_ENV, "command").ends_with("comm_test"));
  std::string words[] = {"solver", "-n", "5"};
  char* argv[] = {words[0].data(), words[1].data(), words[2].data()};
  OwnedInfo info;
  OK(MPI_Info_create_env(3, argv, info.out()));
  EXPECT_EQ(value_of(info, "command"), "solver");
  EXPECT_EQ(value_of(info, "argv"), "-n 5");
  EXPECT_EQ(value_of(info, "thread_level"), "unset") << "it must not depend on whether MPI has started";
}

}  // namespace
