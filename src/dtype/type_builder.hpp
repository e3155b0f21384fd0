// Records a constructor's arguments where MPI_Type_get_contents must give them back, and makes the type.
#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "dtype/datatype.hpp"
#include "dtype/shared_chain.hpp"
#include "mpi_types.h"

namespace vb::dtype {

class TypeBuilder {
 public:
  TypeBuilder(int combiner, bool large) : contents_{combiner}, large_(large) {}

  // Each takes numbers and arrays. In a large-count form, counts and addresses all become large counts.
  TypeBuilder& integers(const auto&... values) {
    (append(contents_.integers, values), ...);
    return *this;
  }
  TypeBuilder& counts(const auto&... values) { return large_ ? addresses(values...) : integers(values...); }
  TypeBuilder& addresses(const auto&... values) {
    (append(large_ ? contents_.large_counts : contents_.addresses, values), ...);
    return *this;
  }

  TypeBuilder& member(Datatype& type, Count count) {
    contents_.depth = std::max(contents_.depth, type.contents ? type.contents->depth + 1 : 1);
    if (contents_.depth > Datatype::max_depth) {
      throw_mpi_error(
          MPI_ERR_TYPE,
          "the datatype would be nested more than {} constructors deep; describe its parts side by side, in "
          "one MPI_Type_create_struct",
          Datatype::max_depth);
    }
    contents_.members.push_back({&type, count});
    return *this;
  }

  Ref<Datatype> make(Typemap map) {
    auto type = vb::make<Datatype>(std::move(map));
    type->contents = make_shared_chain(std::move(contents_));
    return type;
  }
  // This form is for the constructors that have one old type.
  Ref<Datatype> make(Typemap map, Datatype& oldtype) {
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

  Contents contents_;
  bool large_;
};

}  // namespace vb::dtype
