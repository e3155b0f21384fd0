// A collective across nodes has up to two stages inside each node: up, before the network's stage, and down,
// after it. Nonblocking calls have a series for each of the two, so a call that waits for the network keeps
// no later one from reaching it.
#pragma once

#include <optional>

#include "coll/shm/series.hpp"

namespace vb::coll {

struct StageSeries {
  Series up, down;
};

// Make it before the call chooses another algorithm or suspends, since it takes the call's turns. A call that
// has a segment of its own uses that for both stages.
class NodeStages {
 public:
  enum Used { only_up, only_down, both };
  NodeStages(const Team& team, Used used) : node(team.node()) {
    StageSeries* const all = std::exchange(team.call->stages, nullptr);
    if (all == nullptr) return;
    if (used != only_down) up_.emplace(all->up, *team.call->channel);
    if (used != only_up) down_.emplace(all->down, *team.call->channel);
  }

  // `step(node)` returns the stage's task. A stage in several parts keeps its turn until the last.
  Task up(auto step, bool is_last = true) { return up_ ? in_turn(up_, step, is_last) : step(node); }
  Task down(auto step, bool is_last = true) { return down_ ? in_turn(down_, step, is_last) : step(node); }

  const Team node;

 private:
  struct Stage {
    Stage(Series& series, runtime::Channel& channel) : series(series), turn(series, channel) {}
    Series& series;
    Series::Turn turn;
  };

  Task in_turn(std::optional<Stage>& stage, auto step, bool is_last) {
    co_await stage->turn;
    if (stage->series.is_due()) co_await stage->series.set_up(*node.call);
    Team shared = node;
    shared.segment = stage->series.segment.get();
    co_await step(shared);
    if (is_last) stage.reset();
  }

  std::optional<Stage> up_, down_;
};

}  // namespace vb::coll
