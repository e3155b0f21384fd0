// The operands of one step of a reduction: this rank's, and room for one from each other part of its group.
#pragma once

#include "coll/team.hpp"
#include "coll/tree.hpp"

namespace vb::coll {

class Operands : public Array<const std::byte*> {
 public:
  Operands(const Team& team, const Levels::Group& group, const std::byte* own, std::size_t size)
      : Array<const std::byte*>(group.parts, own), room_(size * (group.parts - 1), team.call->scratch) {
    for (int part = 0; part < group.parts; ++part) {
      if (part != group.own) (*this)[part] = room_.data + size * (part - (part > group.own ? 1 : 0));
    }
  }

 private:
  Scratch room_;
};

}  // namespace vb::coll
