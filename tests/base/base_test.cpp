#include <gtest/gtest.h>

#include <numeric>

#include "base/bytes.hpp"
#include "base/object.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"

namespace {

vb::IntegerSetting size{vb::Category::runtime, "test_size", 1, {0, 1 << 30}, ""};
vb::ChoiceSetting choice{vb::Category::runtime, "test_choice", {"auto", "ring"}, ""};

TEST(Setting, ReadsSizesAsPeopleTypeThem) {
  for (const char* text : {"65536", "+065536", "64k", "64K", "64 KB", "64KiB", "64 kib", "65536B"}) {
    ASSERT_TRUE(size.parse("0"));
    EXPECT_TRUE(size.parse(text)) << text;
    EXPECT_EQ(size.get(), 65536) << text;
  }
  for (const char* text : {"K", "1.5M", "2G", "-1", "12x", "1KK", "99999999999999999999", "9999999999999G"}) {
    EXPECT_FALSE(size.parse(text)) << text;
  }
}

TEST(Setting, ReadsWordsInAnyCase) {
  EXPECT_TRUE(choice.parse(" Ring\r"));
  EXPECT_EQ(choice.index(), 1);
  EXPECT_FALSE(choice.parse("tree"));
  EXPECT_EQ(vb::parse_flag(" Yes\r\n"), true);
  EXPECT_EQ(vb::parse_flag("OFF"), false);
  EXPECT_EQ(vb::parse_flag("maybe"), std::nullopt);
  EXPECT_EQ(vb::parse_integer(" -010 "), -10);
}

TEST(Setting, EverySwitchTakesEverySpelling) {
  int switches = 0;
  for (vb::Setting* setting : vb::Setting::all()) {
    const std::string before = setting->value_text(), accepted = setting->accepted_text();
    if (accepted.find(" off") == std::string::npos && !accepted.ends_with(", none")) continue;
    ++switches;
    const bool by_name = accepted.ends_with(", none");
    for (const auto& [on, off] : {std::pair{"1", "0"},
                                  {"On", "OFF"},
                                  {"true", "False"},
                                  {"yes", "no"},
                                  {"enable", "disable"},
                                  {".TRUE.", ".FALSE."},
                                  {"\u00a0y", "n\u00a0"}}) {
      EXPECT_TRUE(setting->parse(off)) << setting->name << off;
      EXPECT_EQ(setting->value_text(), by_name ? "none" : "off");
      EXPECT_TRUE(setting->parse(on)) << setting->name << on;
      EXPECT_EQ(setting->value_text(), by_name ? before : "on");
    }
    EXPECT_FALSE(setting->parse("2"));
    setting->parse(before);
  }
  EXPECT_GE(switches, 10);
  EXPECT_FALSE(choice.parse("0"));
}

TEST(Bytes, ShortCopiesTouchOnlyTheirBytes) {
  std::vector<char> from(70);
  std::iota(from.begin(), from.end(), 1);
  for (std::size_t length = 0; length < from.size(); ++length) {
    std::vector<char> to(72);
    std::vector<char> expected(72);
    vb::copy_bytes(&to[1], from.data(), length);
    std::copy_n(from.begin(), length, &expected[1]);
    EXPECT_EQ(to, expected);
  }
}

TEST(Object, AHandleDiesWithItsObjectThoughItsSlotIsReused) {
  auto first = vb::make<vb::Object>(vb::Kind::file);
  const vb::Handle old = first->grant();
  EXPECT_TRUE(first->revoke());
  EXPECT_FALSE(first->revoke());
  EXPECT_EQ(vb::Object::find(old), first.get());
  first = {};
  const auto second = vb::make<vb::Object>(vb::Kind::file);
  EXPECT_EQ(second->handle() % vb::Object::slot_count, old % vb::Object::slot_count);
  EXPECT_EQ(vb::Object::find(old), nullptr);
}

}  // namespace
