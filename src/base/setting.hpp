// Settings. Each is declared once, at namespace scope beside its use:
//
//   IntegerSetting queue_depth{Category::verbs, "verbs_queue_depth", 256, {2, 4096},
//                              "Sends in flight to one peer."};
//
// That makes the variable VERBENA_VERBS_QUEUE_DEPTH, an MPI_T control variable, its line in verbena-info and
// its row in the docs.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/category.hpp"

namespace vb {

// When a tool may change a setting.
enum class Change : std::uint8_t {
  before_start,
  any_time,
  together,  // At any time, to the same value on all ranks.
};

class Setting {
 public:
  Setting(Category category, std::string_view name, std::string_view help, Change change);
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  virtual ~Setting() = default;

  // Sorted by name.
  static const std::vector<Setting*>& all();
  // Reads every setting from the settings file, then from the environment; throws on the first bad value. A
  // blank value means unset. From then on the library counts as started.
  static void load_all();
  // Reads the settings before the library has started, as for MPI_T_init_thread. Bad values are left for
  // `load_all` to report.
  static void preview_all();
  // A message for each VERBENA_* variable that is no setting.
  static std::vector<std::string> unknown_variables();

  std::string variable() const;
  virtual std::string value_text() const = 0;
  virtual std::string accepted_text() const = 0;
  // False if `text` is not an accepted value.
  virtual bool parse(std::string_view text) = 0;

  // For tools, from any thread. What they write overrides the environment.
  enum class Written : std::uint8_t { done, refused, too_late };
  Written write(std::string_view text);
  std::string read() const;

  const std::string_view name;
  const std::string_view help;
  const Change change;
  const Category category;

 private:
  static void load();
  bool take(std::string_view text) { return written_ || text.empty() || parse(text); }
  bool written_ = false;
};

// K, M and G, with or without B or iB, multiply by powers of 1024.
std::optional<std::int64_t> parse_size(std::string_view text);

class IntegerSetting : public Setting {
 public:
  struct Range {
    std::int64_t least, most;
  };
  IntegerSetting(Category category, std::string_view name, std::int64_t value, Range range,
                 std::string_view help, Change change = Change::before_start)
      : Setting(category, name, help, change), value_(value), range_(range) {}
  std::int64_t get() const { return value_.load(std::memory_order_relaxed); }
  std::size_t size() const { return static_cast<std::size_t>(get()); }
  std::string value_text() const override;
  std::string accepted_text() const override;
  bool parse(std::string_view text) override;

 private:
  std::atomic<std::int64_t> value_;
  Range range_;
};

class FlagSetting final : public Setting {
 public:
  FlagSetting(Category category, std::string_view name, bool value, std::string_view help,
              Change change = Change::before_start)
      : Setting(category, name, help, change), value_(value) {}
  bool get() const { return value_.load(std::memory_order_relaxed); }
  std::string value_text() const override { return get() ? "on" : "off"; }
  std::string accepted_text() const override { return "on or off"; }
  bool parse(std::string_view text) override;

 private:
  std::atomic<bool> value_;
};

// One of a fixed list of words; the first is the default.
class ChoiceSetting : public Setting {
 public:
  ChoiceSetting(Category category, std::string_view name, std::vector<std::string> choices,
                std::string_view help, Change change = Change::before_start)
      : Setting(category, name, help, change), choices_(std::move(choices)) {}
  std::size_t index() const { return index_.load(std::memory_order_relaxed); }
  const std::vector<std::string>& choices() const { return choices_; }
  std::string value_text() const override { return choices_[index()]; }
  std::string accepted_text() const override;
  bool parse(std::string_view text) override;

 private:
  std::vector<std::string> choices_;
  std::atomic<std::size_t> index_{0};
};

// Trimmed text, which its user interprets; `form` describes it, and ends in "path" if it names a file.
class TextSetting final : public Setting {
 public:
  TextSetting(Category category, std::string_view name, std::string_view value, std::string_view form,
              std::string_view help)
      : Setting(category, name, help, Change::before_start), value_(value), form_(form) {}
  const std::string& get() const { return value_; }
  std::string value_text() const override { return value_; }
  std::string accepted_text() const override { return std::string(form_); }
  bool parse(std::string_view text) override;

 private:
  std::string value_;
  std::string_view form_;
};

}  // namespace vb
