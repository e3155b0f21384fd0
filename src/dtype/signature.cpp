#include "dtype/signature.hpp"

namespace vb::dtype {
namespace {

// Measures in unit `to` the start of a signature that is `amount` long in unit `from`.
std::optional<Count> measure(const Datatype& outermost, Count amount, Count Typemap::*from,
                             Count Typemap::*to) {
  Count result = 0;
  for (const Datatype* type = &outermost; amount > 0;) {
    if (type->size == 0) return std::nullopt;
    result = sum(result, product(amount / type->*from, type->*to));
    amount %= type->*from;
    if (amount == 0) break;
    if (is_element(*type)) return std::nullopt;
    const Datatype* cut = nullptr;
    each_member(*type, [&](const Datatype& member, Count count) {
      if (cut != nullptr) return;
      if (amount < count * member.*from) {
        cut = &member;
      } else {
        amount -= count * member.*from;
        result = sum(result, count * member.*to);
      }
    });
    type = cut;
  }
  return result;
}

}  // namespace

std::optional<Count> elements_in(const Datatype& type, Count bytes) {
  return measure(type, bytes, &Typemap::size, &Typemap::elements);
}

Count bytes_in(const Datatype& type, Count elements) {
  return measure(type, elements, &Typemap::elements, &Typemap::size).value_or(0);
}

}  // namespace vb::dtype
