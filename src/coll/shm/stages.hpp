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

// A call's places in the order of the two series.
struct StageTurns {
  struct Stage {
    Stage(Series& series, runtime::Channel& channel) : series(series), turn(series, channel) {}
    Series& series;
    Series::Turn turn;
  };
  std::optional<Stage> up, down;
};

// Make it before the call chooses another algorithm or suspends, since it takes the call's turns, unless the
// call has reserved them. A call that has a segment of its own uses that for both stages.
class NodeStages {
 public:
  enum Used { only_up, only_down, both };
  NodeStages(const Team& team, Used used) : node(team.node()) {
    Call& call = *team.call;
    StageSeries* const all = std::exchange(call.stages, nullptr);
    if (all == nullptr) return;
    if (call.reserved_turns != nullptr) {
      turns_ = call.reserved_turns;
      if (used != both) (used == only_up ? turns_->down : turns_->up).reset();
      return;
    }
    if (used != only_down) own_.up.emplace(all->up, *call.channel);
    if (used != only_up) own_.down.emplace(all->down, *call.channel);
  }

  // `step(node)` returns the stage's task. A stage in several parts keeps its turn until the last.
  Task up(auto step, bool is_last = true) {
    return turns_->up ? in_turn(turns_->up, step, is_last) : step(node);
  }
  Task down(auto step, bool is_last = true) {
    return turns_->down ? in_turn(turns_->down, step, is_last) : step(node);
  }

  const Team node;

 private:
  Task in_turn(std::optional<StageTurns::Stage>& stage, auto step, bool is_last) {
    co_await stage->turn;
    if (stage->series.is_due(*node.call)) co_await stage->series.set_up(*node.call);
    Team shared = node;
    shared.segment = stage->series.segment.get();
    co_await step(shared);
    if (is_last) stage.reset();
  }

  StageTurns own_;
  StageTurns* turns_ = &own_;
};

}  // namespace vb::coll
