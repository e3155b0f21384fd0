#include "dtype/layout.hpp"

#include "dtype/shared_chain.hpp"

namespace vb::dtype {
namespace {

bool touch(const PlacedLayout& before, const PlacedLayout& after) {
  return before.offset + before.layout.end == after.offset;
}

bool all_alike(const std::vector<PlacedLayout>& parts) {
  return std::ranges::all_of(parts, [&](const PlacedLayout& part) { return part.layout == parts[0].layout; });
}

void merge_runs(std::vector<PlacedLayout>& parts) {
  std::size_t last = 0;
  for (std::size_t i = 1; i < parts.size(); ++i) {
    if (!parts[last].layout.node && !parts[i].layout.node && touch(parts[last], parts[i])) {
      parts[last].layout = Layout::run(parts[last].layout.size + parts[i].layout.size);
    } else if (++last != i) {
      parts[last] = std::move(parts[i]);
    }
  }
  parts.resize(last + 1);
}

// Short blocks of one size copy faster, having no branch, than slightly fewer blocks of mixed sizes.
bool better_unmerged(const std::vector<PlacedLayout>& parts) {
  std::size_t touching = 0;
  for (std::size_t i = 1; i < parts.size(); ++i) touching += touch(parts[i - 1], parts[i]) ? 1 : 0;
  return parts.size() > 16 && parts[0].layout.size <= 32 && touching < parts.size() * 3 / 4 &&
         all_alike(parts);
}

Layout list(std::vector<PlacedLayout>& parts, bool alike) {
  const bool nested =
      std::ranges::any_of(parts, [](const PlacedLayout& part) { return part.layout.runs > 1; });
  // Only lists can nest deeply, since each stride at least doubles the size.
  auto node = nested ? make_shared_chain(LayoutNode{}) : std::make_shared<LayoutNode>();
  if (alike && !nested) node->common_size = parts[0].layout.size;
  for (auto* column : {&node->offsets, &node->starts, &node->first_runs}) column->reserve(parts.size() + 1);
  Layout whole;
  for (PlacedLayout& part : parts) {
    const Count offset = part.offset - parts[0].offset;
    if (whole.size > 0 && whole.end == offset) --whole.runs;
    node->offsets.push_back(offset);
    node->starts.push_back(whole.size);
    node->first_runs.push_back(whole.runs);
    whole = {whole.size + part.layout.size, offset + part.layout.end, whole.runs + part.layout.runs};
    if (nested) node->entries.push_back(std::move(part.layout));
  }
  node->starts.push_back(whole.size);
  whole.node = std::move(node);
  return whole;
}

// How many runs each item after the first adds.
Count added_runs(const Layout& item, Count stride) { return item.runs - (item.end == stride ? 1 : 0); }

}  // namespace

Layout repeat(const Layout& item, Count count, Count stride) {
  if (count == 0 || item.size == 0) return {};
  if (count == 1) return item;
  if (!item.node && stride == item.size) return Layout::run(count * item.size);
  const LayoutNode* inner = item.node.get();
  if (inner != nullptr && inner->strided() && stride % inner->count == 0 &&
      stride / inner->count == inner->stride)
    return repeat(inner->item, count * inner->count, inner->stride);
  return {count * item.size, (count - 1) * stride + item.end,
          (count - 1) * added_runs(item, stride) + item.runs,
          std::make_shared<LayoutNode>(LayoutNode{count, stride, item})};
}

Layout concatenate(std::vector<PlacedLayout> parts) {
  if (parts.empty()) return {};
  if (!better_unmerged(parts)) merge_runs(parts);
  if (parts.size() == 1) return parts[0].layout;
  const bool alike = all_alike(parts);
  const Count stride = parts[1].offset - parts[0].offset;
  const auto uneven = [&](const PlacedLayout& before, const PlacedLayout& after) {
    return after.offset - before.offset != stride;
  };
  if (alike && std::ranges::adjacent_find(parts, uneven) == parts.end())
    return repeat(parts[0].layout, std::ssize(parts), stride);
  return list(parts, alike);
}

Count Layout::run_at(Count byte) const {
  if (byte == size) return runs;
  Count run = 0;
  for (const LayoutNode* at = node.get(); at != nullptr;) {
    if (at->strided()) {
      run += byte / at->item.size * added_runs(at->item, at->stride);
      byte %= at->item.size;
      at = at->item.node.get();
    } else {
      const Count i = at->entry_at(byte);
      run += at->first_runs[i];
      byte -= at->starts[i];
      at = at->entries.empty() ? nullptr : at->entries[i].node.get();
    }
  }
  return run;
}

Count Layout::start_of(Count run) const {
  Count low = 0, high = size;
  while (low < high) {
    const Count middle = low + (high - low) / 2;
    if (run_at(middle) < run) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace vb::dtype
