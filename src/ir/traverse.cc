#include "ir/traverse.h"

namespace tflare {
namespace {

using Pointers = std::vector<const Expr*>;

Pointers join_pointers(Pointers first, std::initializer_list<const std::vector<Expr>*> lists) {
  for (const std::vector<Expr>* list : lists) {
    for (const Expr& expr : *list) first.push_back(&expr);
  }
  return first;
}

StatementInfo describe_kind(const stmt::Let& s) { return {"let", {&s.variable}, {&s.value}}; }
StatementInfo describe_kind(const stmt::Declare& s) { return {"declare", {&s.variable}, {&s.value}}; }
StatementInfo describe_kind(const stmt::Assign& s) { return {"assign", {}, {&s.variable, &s.value}}; }
StatementInfo describe_kind(const stmt::Load& s) {
  return {"load", join_pointers({}, {&s.words}), {&s.from.offset, &s.mask}, {{s.from.memory, s.bytes, false}}};
}
StatementInfo describe_kind(const stmt::Store& s) {
  return {"store", {}, join_pointers({&s.to.offset, &s.mask}, {&s.words}), {{s.to.memory, s.bytes, true}}};
}
StatementInfo describe_kind(const stmt::For& s) { return {"for", {&s.variable}, {&s.count}, {}, {s.unroll}, &s.body}; }
StatementInfo describe_kind(const stmt::If& s) { return {"if", {}, {&s.condition}, {}, {}, &s.body}; }
StatementInfo describe_kind(const stmt::Barrier&) { return {"barrier"}; }
StatementInfo describe_kind(const stmt::ExpectRemoteStores& s) { return {"expect_remote_stores", {}, {&s.bytes}}; }
StatementInfo describe_kind(const stmt::ClusterBarrier&) { return {"cluster_barrier"}; }
StatementInfo describe_kind(const stmt::AwaitRemoteStores&) { return {"await_remote_stores"}; }
StatementInfo describe_kind(const stmt::Shuffle& s) {
  return {"shuffle", {&s.variable}, {&s.value}, {}, {s.lane_mask}};
}
StatementInfo describe_kind(const stmt::LoadMatrices& s) {
  return {"ldmatrix", join_pointers({}, {&s.words}), {&s.offset}, {{kShared, 16, false}}, {s.transposed ? 1 : 0}};
}
StatementInfo describe_kind(const stmt::Mma& s) {
  return {s.atom->name, join_pointers({}, {&s.d}), join_pointers({}, {&s.a, &s.b, &s.c})};
}
StatementInfo describe_kind(const stmt::Wgmma& s) {
  return {"wgmma",
          join_pointers({}, {&s.d}),
          join_pointers({&s.a.offset, &s.b.offset}, {&s.c}),
          {{kShared, 16, false}},
          {s.a.vector_bytes, s.a.block_bytes, s.b.vector_bytes, s.b.block_bytes}};
}
StatementInfo describe_kind(const stmt::AwaitWgmma& s) {
  return {"await_wgmma", join_pointers({}, {&s.results}), join_pointers({}, {&s.sums}), {}, {s.pending}};
}
StatementInfo describe_kind(const stmt::CopyAsync& s) {
  return {"copy_async", {}, {&s.to, &s.from.offset, &s.mask}, {{kShared, 16, true}, {s.from.memory, 16, false}}};
}
StatementInfo describe_kind(const stmt::CommitCopies&) { return {"commit_copies"}; }
StatementInfo describe_kind(const stmt::AwaitCopies& s) { return {"await_copies", {}, {}, {}, {s.pending}}; }
StatementInfo describe_kind(const stmt::ReleaseNextLaunch&) { return {"release_next_launch"}; }
StatementInfo describe_kind(const stmt::AwaitLaunches&) { return {"await_launches"}; }
StatementInfo describe_kind(const stmt::ReadClock& s) { return {"read_clock", {&s.variable}}; }

}  // namespace

StatementInfo get_statement_info(const Statement& statement) {
  StatementInfo info = std::visit([](const auto& kind) { return describe_kind(kind); }, statement.kind);
  info.statement = &statement;
  return info;
}

void for_each_statement(const Block& block, const std::function<void(const StatementInfo&)>& visit) {
  for (const Statement& statement : block) {
    const StatementInfo info = get_statement_info(statement);
    visit(info);
    if (info.body != nullptr) for_each_statement(*info.body, visit);
  }
}

void for_each_memory_use(const Kernel& kernel, const std::function<void(const MemoryUse&)>& visit) {
  for_each_statement(kernel.body, [&](const StatementInfo& info) {
    for (const MemoryUse& use : info.memory) visit(use);
  });
}

// The casts below are sound: the info points into a statement that is not constant.

void rewrite_operands(Statement& statement, const std::function<Expr(const Expr&)>& rewrite) {
  for (const Expr* operand : get_statement_info(statement).operands) *const_cast<Expr*>(operand) = rewrite(*operand);
}

void rewrite_statements(Block& block, const std::function<void(Statement, Block&)>& rule) {
  Block result;
  result.reserve(block.size());
  for (Statement& statement : block) {
    if (const Block* body = get_statement_info(statement).body) rewrite_statements(*const_cast<Block*>(body), rule);
    rule(std::move(statement), result);
  }
  block = std::move(result);
}

}  // namespace tflare
