// Records a constructor's arguments where MPI_Type_get_contents must give them back, and makes the type.
#pragma once

#include "api/checks.hpp"
#include "dtype/shared_chain.hpp"

namespace vb::api {

// A constructor's count, which tells by its C type whether the call is the large-count form.
struct GivenCount {
  GivenCount(int value) : value(value), large(false) {}   // NOLINT(google-explicit-constructor)
  GivenCount(Count value) : value(value), large(true) {}  // NOLINT(google-explicit-constructor)
  Count value;
  bool large;
};

class Recipe {
 public:
  Recipe(int combiner, bool large) : contents_{combiner}, large_(large) {}

  // Each takes numbers and arrays. In a large-count form, counts and addresses all become large counts.
  Recipe& integers(const auto&... values) {
    (append(contents_.integers, values), ...);
    return *this;
  }
  Recipe& counts(const auto&... values) { return large_ ? addresses(values...) : integers(values...); }
  Recipe& addresses(const auto&... values) {
    (append(large_ ? contents_.large_counts : contents_.addresses, values), ...);
    return *this;
  }

  Recipe& member(dtype::Datatype& type, Count count) {
    contents_.depth = std::max(contents_.depth, type.contents ? type.contents->depth + 1 : 1);
    if (contents_.depth > dtype::Datatype::max_depth) {
      throw_mpi_error(
          MPI_ERR_TYPE,
          "the datatype would be nested more than {} constructors deep; describe its parts side by side, in "
          "one "
          "MPI_Type_create_struct",
          dtype::Datatype::max_depth);
    }
    contents_.members.push_back({&type, count});
    return *this;
  }

  Ref<dtype::Datatype> make(dtype::Typemap map) {
    auto type = vb::make<dtype::Datatype>(std::move(map));
    type->contents = dtype::make_shared_chain(std::move(contents_));
    return type;
  }
  // For the constructors that have one old type.
  Ref<dtype::Datatype> make(dtype::Typemap map, dtype::Datatype& oldtype) {
    member(oldtype, oldtype.size == 0 ? 0 : map.size / oldtype.size);
    return make(std::move(map));
  }

 private:
  template <class T, class Values>
  static void append(std::vector<T>& list, const Values& values) {
    if constexpr (std::is_integral_v<Values>) {
      list.push_back(static_cast<T>(values));
    } else {
      for (std::size_t i = 0; i < values.size(); ++i) list.push_back(static_cast<T>(values[i]));
    }
  }

  dtype::Contents contents_;
  bool large_;
};

}  // namespace vb::api
