// Disturbs the lab's network for a scope; see the script of this name.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "base/format.hpp"

class Netem {
 public:
  explicit Netem(std::string_view damage, std::string_view disorder = "") {
    run(fmt::format("'{}' '{}'", damage, disorder));
  }
  Netem(const Netem&) = delete;
  Netem& operator=(const Netem&) = delete;
  ~Netem() { run(""); }

 private:
  static void run(const std::string& arguments) {
    setenv("NETEM", std::filesystem::path(__FILE__).replace_extension().c_str(), 1);
    EXPECT_EQ(std::system(("\"$NETEM\" " + arguments).c_str()), 0);
  }
};
