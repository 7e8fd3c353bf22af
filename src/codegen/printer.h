// Prints a Kernel in the part of C that OpenCL C and GLSL share. A subclass adds the function's signature, the memory
// and subgroup statements, and a prelude that defines the type `uint` and these:
//   I32 U32 F32 (and I64 U64, with `long` and `ulong`)   conversions
//   AS_F32 AS_U32                                        the same bits as the other type
//   PACK_HALVES LOW_HALF HIGH_HALF FMA FMIN FMAX FABS RINT RECIPROCAL RSQRT EXP IS_NAN
#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/error.h"
#include "codegen/indices.h"
#include "ir/kernel.h"
#include "ir/scoped_map.h"

namespace tflare {

/// Functions that the printed code calls, to follow the subclass's prelude. Each is declared with `qualifiers`.
std::string format_division_functions(std::string_view qualifiers, bool int64);

class Printer {
 public:
  Printer(const Printer&) = delete;
  Printer& operator=(const Printer&) = delete;
  virtual ~Printer() = default;

  /// Returns the function.
  std::string print() &&;

 protected:
  /// `is_glsl`: there is no `&` on booleans.
  Printer(const Kernel& kernel, bool is_glsl);

  virtual std::string format_signature() = 0;
  /// Defines the `int` variables `group` and `thread`, and whatever the subclass's statements need.
  virtual void write_prologue() = 0;
  virtual void write_epilogue() {}
  /// Writes what goes before a loop, by default the pragma that unrolls it, and returns the loop's count.
  virtual std::string write_loop_preamble(const stmt::For& loop);
  /// Whether the prelude defines DOT_BYTES, the sum of the products of two words' signed bytes.
  virtual bool has_byte_dot() const { return false; }
  /// For buffers and shared memory.
  virtual void write(const stmt::Load& load) = 0;
  virtual void write(const stmt::Store& store) = 0;
  virtual void write_barrier() = 0;
  // A subclass prints these if its Targets have the capability.
  /// Defines `texel`, a vector of four words.
  virtual void load_texel(int /*binding*/, std::span<const std::string> /*at*/) { fail_unsupported_statement(); }
  virtual void store_texel(int /*binding*/, std::span<const std::string> /*at*/,
                           std::span<const std::string> /*channels*/) {
    fail_unsupported_statement();
  }
  virtual void write(const stmt::Shuffle&) { fail_unsupported_statement(); }
  virtual void write(const stmt::LoadMatrices&) { fail_unsupported_statement(); }
  virtual void write(const stmt::Mma&) { fail_unsupported_statement(); }

  const Kernel& kernel() const { return kernel_; }

  /// The expression as an operand that binds tighter than any operator. This may first write lines that define
  /// temporaries, so no call may take two of these as arguments.
  std::string format_expr(const Expr& expr);
  std::vector<std::string> format_exprs(std::span<const Expr> exprs);
  /// The same, as a name or a literal.
  std::string format_atom(const Expr& expr);

  template <typename... Args>
  void line(std::format_string<const Args&...> pattern, const Args&... args) {
    write_line(format_arguments(pattern.get(), std::make_format_args(args...)));
  }
  void define(const Expr& variable, const Expr& value);
  /// Declares variables of one type.
  void declare(std::span<const Expr> variables, bool zeroed);
  /// Writes `body` in a block that runs where `condition` holds.
  void write_guarded(const Expr& condition, const std::function<void()>& body);

  static std::string_view get_type_name(DataType type);
  /// "uint" for one word, else a vector type: `vector` and the count.
  static std::string get_words_type(std::string_view vector, size_t count);
  /// The swizzle that selects word `i` of such a value.
  static std::string get_component_suffix(size_t i, size_t count);
  static std::string join_with_commas(std::span<const std::string> items);

 private:
  [[noreturn]] static void fail_unsupported_statement();
  void write_line(std::string_view text);
  void write_block(const std::string& opening, const std::function<void()>& body);
  void write(const Block& statements);
  void write(const stmt::Let& s) { define(s.variable, s.value); }
  void write(const stmt::Declare& s) { define(s.variable, s.value); }
  void write(const stmt::Assign& s);
  void write(const stmt::For& s);
  void write(const stmt::If& s);
  void write(const stmt::Barrier&) { write_barrier(); }
  /// The statements that only PTX has.
  template <typename Other>
  void write(const Other& /*statement*/) {
    fail_unsupported_statement();
  }
  void write_texel(const stmt::Load& load, const Image& image);
  void write_texel(const stmt::Store& store, const Image& image);

  /// The name of a temporary of `type` that holds `value()`, which is reused for an equal `key` while in scope.
  std::string get_temporary(const Hash& key, std::string_view type, const std::function<std::string()>& value);
  void count_uses(const Expr& expr);
  /// The expression's own op, on its arguments' texts.
  std::string format_operation(const Expr& expr);
  std::string format_sum(const Expr& expr);
  std::string format_division(const Expr& expr);

  const Kernel& kernel_;
  bool is_glsl_;
  std::string out_;
  size_t indent_ = 0;
  ExprMap<int> uses_;
  ScopedMap<std::string> temporaries_;
  int temporary_count_ = 0;
};

}  // namespace tflare
