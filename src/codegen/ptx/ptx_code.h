// The body of a PTX function while it is written: its registers, its blocks, and its expressions as instructions.
//
// NVIDIA's assembler optimizes and schedules, so this does only two things for speed. It writes no pure instruction
// twice within a scope, and it writes each before the loops that do not change it.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "ir/scoped_map.h"

namespace tflare {

class PtxCode {
 public:
  /// A register or a literal. Registers hold bits, so a change of type that keeps them costs nothing.
  struct Value {
    std::string text;
    /// How many blocks enclose its definition.
    size_t depth = 0;
  };
  using Operands = std::initializer_list<Value>;

  /// For a device of compute capability `arch`.
  explicit PtxCode(int arch) : arch_(arch) {}

  /// The declarations of the registers, and the instructions.
  std::string finish() &&;

  template <typename... Args>
  void line(std::format_string<const Args&...> pattern, const Args&... args) {
    scopes_.back().write(format_arguments(pattern.get(), std::make_format_args(args...)));
  }
  std::string make_label() { return format("L{}", labels_++); }
  /// What `body` computes is known only within it, but for the first `hoisted` pure instructions that can go before it.
  void write_block(int hoisted, const std::function<void()>& body);
  /// For one copy of an unrolled loop's body, in which the same variables have other values.
  void write_unrolled_copy(const std::function<void()>& body) { expressions_.nested(body); }

  /// One that the caller writes to.
  Value make_register(DataType type);
  /// Gives a variable a new register, or this value.
  Value define(const Expr& variable) { return variables_[variable.id()] = make_register(variable.type()); }
  void define(const Expr& variable, Value value) { variables_[variable.id()] = std::move(value); }
  void move(DataType type, const Value& to, const Value& from);

  Value value(const Expr& expr);
  /// The same, but never a literal.
  Value get_register(const Expr& expr);
  /// The result of an instruction that depends on its operands alone.
  Value emit_pure(DataType type, std::string_view opcode, Operands operands);

 private:
  struct Scope {
    void write(std::string_view instruction);

    /// How many more instructions may move out of it.
    int hoisted = 0;
    std::string text = {};
    /// Its entries in `instructions_`.
    std::vector<std::string> known = {};
  };

  /// `pattern` has an @ where the result goes, and is valid from `depth` on.
  Value emit_hoisted(DataType type, const std::string& pattern, size_t depth);

  Value emit_operation(const Expr& expr);
  Value emit_min_max(const Expr& expr);
  Value emit_logic(const Expr& expr);
  Value emit_sum(const Expr& expr);
  Value emit_division(const Expr& expr);
  Value emit_floor_division(const Expr& expr);
  Value emit_conversion(const Expr& expr);
  Value emit_packing(const Expr& expr);

  int arch_;
  std::vector<Scope> scopes_ = {Scope()};
  std::unordered_map<std::string, Value> instructions_;
  ScopedMap<Value> expressions_;
  std::unordered_map<int, Value> variables_;
  int predicates_ = 0;
  int words_ = 0;
  int longs_ = 0;
  int labels_ = 0;
};

inline PtxCode::Value make_literal(int64_t number) { return {std::to_string(number)}; }

}  // namespace tflare
