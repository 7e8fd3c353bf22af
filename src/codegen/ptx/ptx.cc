// Kernels as PTX, which NVIDIA's driver assembles for CUDA and for OpenCL. Going through either's C would take another
// compiler, and over twice the time.
#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "codegen/codegen.h"
#include "codegen/indices.h"
#include "codegen/ptx/ptx_code.h"
#include "ir/traverse.h"

namespace tflare {
namespace {

using enum DataType;
using Value = PtxCode::Value;

/// Index arithmetic that moves before the wait for the previous launch takes no time. More than this takes registers
/// that the two launches need to share a compute unit.
constexpr int kMaxInstructionsBeforeWait = 40;

/// As in "global.v4.b32".
std::string format_access_suffix(int memory, int bytes) {
  return format("{}.{}", memory == kShared ? "shared" : "global",
                bytes < 4    ? format("u{}", 8 * bytes)
                : bytes == 4 ? "b32"
                             : format("v{}.b32", bytes / 4));
}

/// `wgmma` reads shared memory through the async proxy, which sees a thread's stores and copies only after a fence.
/// Returns for each barrier whether it is the last before such a read, and so needs one.
std::vector<bool> find_fences(const Block& body) {
  std::vector<bool> fences;
  for_each_statement(body, [&](const StatementInfo& info) {
    if (info.is<stmt::Barrier>()) fences.push_back(false);
    if (info.is<stmt::Wgmma>() && !fences.empty()) fences.back() = true;
  });
  return fences;
}

/// The variables that hold `wgmma` accumulators. The assembler serializes a `wgmma` before any move of those, so none
/// is emitted.
std::unordered_set<int> find_wgmma_accumulators(const Block& body) {
  std::unordered_set<int> sums;
  for_each_statement(body, [&](const StatementInfo& info) {
    if (!info.is<stmt::Wgmma, stmt::AwaitWgmma>()) return;
    for (const Expr* operand : info.operands) {
      if (operand->op() == Op::kVariable && operand->type() == kF32) sums.insert(operand->id());
    }
  });
  return sums;
}

class PtxFunction {
 public:
  PtxFunction(const Kernel& kernel, const PtxFlavor& flavor)
      : kernel_(kernel),
        is_opencl_(flavor.opencl),
        code_(flavor.arch),
        wgmma_accumulators_(find_wgmma_accumulators(kernel.body)),
        fences_(find_fences(kernel.body)) {}

  std::string print(std::string_view name) && {
    const std::string parameters = load_parameters();
    load_special_registers();
    write(kernel_.body);

    std::string head = format(".visible .entry {}({})\n.reqntid {}, 1, 1\n", name, parameters, kernel_.threads);
    if (!is_opencl_) head += format(".minnctapersm {}\n", kernel_.resident_groups);
    if (kernel_.cluster > 1) head += format(".explicitcluster\n.reqnctapercluster {}, 1, 1\n", kernel_.cluster);
    const bool owns_shared = is_opencl_ && kernel_.shared_bytes > 0;
    return format("{}{{\n{}{}  ret;\n}}\n", head,
                  owns_shared ? format("  .shared .align 16 .b8 shared_memory[{}];\n", kernel_.shared_bytes) : "",
                  std::move(code_).finish());
  }

 private:
  /// Fills `bindings_`, and returns the parameter declarations.
  std::string load_parameters() {
    std::string parameters;
    for (size_t i = 0; i < kernel_.bindings.size(); ++i) {
      const auto load_parameter = [&](char letter) {
        return code_.emit_pure(kI64, "ld.param.u64", {{format("[{}{}]", letter, i)}});
      };
      parameters += i == 0 ? "" : ", ";
      parameters += is_opencl_ ? format(".param .u64 .ptr .global .align 1 b{0}, .param .u64 o{0}", i)
                               : format(".param .u64 b{}", i);
      bindings_.push_back(is_opencl_ ? code_.emit_pure(kI64, "add.s64", {load_parameter('b'), load_parameter('o')})
                                     : load_parameter('b'));
    }
    return parameters;
  }

  void load_special_registers() {
    const auto read_special_register = [&](const char* source) { return code_.emit_pure(kI32, "mov.b32", {{source}}); };
    // OpenCL's driver may split a launch into several, and passes the first group of each in %envreg0.
    const Value group = read_special_register("%ctaid.x");
    code_.define(Expr::variable(kGroupVariable, kI32),
                 is_opencl_ ? code_.emit_pure(kI32, "add.s32", {group, read_special_register("%envreg0")}) : group);
    code_.define(thread_, read_special_register("%tid.x"));
    if (kernel_.shared_bytes > 0) shared_ = read_special_register("shared_memory");
  }

  /// A register and the constant that an instruction adds to it.
  struct Location {
    Value base;
    int64_t displacement = 0;
  };

  Location locate(const Address& at) {
    if (at.memory == kRemoteShared) {
      const Location own = locate({kShared, at.offset % kRemoteSharedStride});
      return {
          code_.emit_pure(kU32, "mapa.shared::cluster.u32", {own.base, code_.value(at.offset / kRemoteSharedStride)}),
          own.displacement};
    }
    const Value& start = at.memory == kShared ? shared_ : bindings_[at.memory];
    const int64_t displacement = get_displacement(at.offset);
    const Expr rest = at.offset - displacement;
    if (rest.is(0)) return {start, displacement};
    if (at.memory == kShared) return {code_.emit_pure(kU32, "add.s32", {code_.value(rest), start}), displacement};
    // An index times a stride, added to the base, is one widening multiply-add. Where `rest` has wrapped, it has lost
    // the factor, but still fits 32 bits: the whole offset does.
    int64_t stride = 1;
    if (rest.op() == Op::kSum && rest.range().low > INT32_MIN) {
      stride = std::accumulate(rest.coefficients().begin(), rest.coefficients().end(), rest.value(),
                               [](int64_t a, int64_t b) { return std::gcd(a, b); });
    }
    return {code_.emit_pure(kI64, rest.range().low >= 0 ? "mad.wide.u32" : "mad.wide.s32",
                            {code_.get_register(rest / stride), make_literal(stride), start}),
            displacement};
  }

  std::string format_address(const Address& at) {
    const auto [base, displacement] = locate(at);
    return displacement == 0 ? format("[{}]", base.text) : format("[{}+{}]", base.text, displacement);
  }

  /// What goes before an instruction that runs only where `mask` holds.
  std::string format_guard(const Expr& mask) { return mask.is(1) ? "" : format("@{} ", code_.value(mask).text); }

  /// A list of registers in braces.
  std::string format_register_list(std::span<const Expr> items,
                                   const std::function<Value(const Expr&)>& get_item_register) {
    std::string text;
    for (const Expr& item : items) text += (text.empty() ? "{" : ", ") + get_item_register(item).text;
    return text + "}";
  }
  std::string format_operands(std::span<const Expr> values) {
    return format_register_list(values, [&](const Expr& value) { return code_.get_register(value); });
  }
  std::string define_results(std::span<const Expr> variables) {
    return format_register_list(variables, [&](const Expr& variable) { return code_.define(variable); });
  }
  /// Gives a variable a register of its own, which starts as `value`.
  void initialize_variable(const Expr& variable, const Expr& value) {
    const Value first = code_.value(value);
    code_.move(variable.type(), code_.define(variable), first);
  }

  void write(std::span<const Statement> block) {
    for (size_t i = 0; i < block.size(); ++i) {
      if (std::holds_alternative<stmt::AwaitLaunches>(block[i].kind)) {
        return code_.write_block(kMaxInstructionsBeforeWait, [&] {
          write(stmt::AwaitLaunches{});
          write(block.subspan(i + 1));
        });
      }
      std::visit([this](const auto& kind) { this->write(kind); }, block[i].kind);
    }
  }

  void write(const stmt::Let& s) {
    if (s.value.op() == Op::kVariable && mutables_.contains(s.value.id()) &&
        !wgmma_accumulators_.contains(s.variable.id()))
      return initialize_variable(s.variable, s.value);
    code_.define(s.variable, code_.get_register(s.value));
  }
  void write(const stmt::Declare& s) {
    mutables_.insert(s.variable.id());
    initialize_variable(s.variable, s.value);
  }
  void write(const stmt::Assign& s) { code_.move(s.variable.type(), code_.value(s.variable), code_.value(s.value)); }

  void write(const stmt::For& s) {
    const int copies = s.count.is_constant() ? s.unroll : 1;
    const auto write_copy = [&, first_barrier = barrier_index_](const Value& index) {
      barrier_index_ = first_barrier;
      code_.write_unrolled_copy([&] {
        code_.define(s.variable, index);
        write(s.body);
      });
    };
    // The iterations from `remainder_start` on are fully unrolled after the loop.
    const int64_t trip_count = s.count.is_constant() ? s.count.value() / copies : INT32_MAX;
    const int64_t remainder_start = trip_count <= 1 ? 0 : trip_count * copies;
    if (trip_count > 1) write_rolled_loop(s.count.is_constant() ? Expr(remainder_start) : s.count, copies, write_copy);
    for (int64_t i = remainder_start; s.count.is_constant() && i < s.count.value(); ++i)
      write_copy(code_.get_register(i));
  }

  /// Runs `count` iterations, with `copies` of the body between two back edges.
  void write_rolled_loop(const Expr& count, int copies, const std::function<void(const Value&)>& write_copy) {
    const Value end = code_.value(count);
    const std::string loop_label = code_.make_label();
    const std::string exit_label = code_.make_label();
    code_.write_block(INT32_MAX, [&] {
      const Value index = code_.make_register(kI32);
      const Value continues = code_.make_register(kBool);
      code_.move(kI32, index, make_literal(0));
      if (!count.is_constant()) code_.line("{}bra {}", format_guard(count < 1), exit_label);
      code_.line("{}:", loop_label);
      code_.line(".pragma \"nounroll\"");
      for (int i = 0; i < copies; ++i)
        write_copy(i == 0 ? index : code_.emit_pure(kI32, "add.s32", {index, make_literal(i)}));
      code_.line("add.s32 {0}, {0}, {1}", index.text, copies);
      code_.line("setp.lt.s32 {}, {}, {}", continues.text, index.text, end.text);
      code_.line("@{} bra {}", continues.text, loop_label);
      code_.line("{}:", exit_label);
    });
  }

  void write(const stmt::If& s) {
    write_branch(s.condition, [&] { write(s.body); });
  }
  void write_branch(const Expr& condition, const std::function<void()>& body) {
    const std::string exit_label = code_.make_label();
    code_.line("@!{} bra {}", code_.value(condition).text, exit_label);
    code_.write_block(0, body);
    code_.line("{}:", exit_label);
  }

  void write(const stmt::Barrier& /*barrier*/) {
    if (fences_.at(barrier_index_++)) code_.line("fence.proxy.async.shared::cta");
    code_.line("bar.sync 0");
  }

  void write(const stmt::Load& s) {
    const std::string from = format_address(s.from);
    const std::string predicate = format_guard(s.mask);
    for (const Expr& variable : s.words)
      s.mask.is(1) ? void(code_.define(variable)) : initialize_variable(variable, word(0));
    code_.line("{}ld.{} {}, {}", predicate, format_access_suffix(s.from.memory, s.bytes), format_operands(s.words),
               from);
  }

  void write(const stmt::Store& s) {
    const std::string to = format_address(s.to);
    const std::string words = format_operands(s.words);
    const std::string predicate = format_guard(s.mask);
    if (s.to.memory != kRemoteShared)
      return code_.line("{}st.{} {}, {}", predicate, format_access_suffix(s.to.memory, s.bytes), to, words);
    // It counts its own bytes, which avoids the fence of the whole device that a barrier of the cluster would need.
    code_.line("{}st.async.shared::cluster.mbarrier::complete_tx::bytes.v{}.b32 {}, {}, {}", predicate, s.words.size(),
               to, words, format_address({kRemoteShared, s.to.offset / kRemoteSharedStride * kRemoteSharedStride}));
  }

  void write(const stmt::ClusterBarrier& /*barrier*/) {
    write_branch(equal(thread_, 0), [&] {
      code_.line("mbarrier.init.shared.b64 [{}], 1", shared_.text);
      code_.line("fence.mbarrier_init.release.cluster");
    });
    code_.line("barrier.cluster.arrive.relaxed.aligned");
    code_.line("barrier.cluster.wait.aligned");
  }

  void write(const stmt::ExpectRemoteStores& s) {
    code_.line("mbarrier.arrive.expect_tx.shared.b64 _, [{}], {}", shared_.text, code_.value(s.bytes).text);
  }

  void write(const stmt::AwaitRemoteStores& /*await*/) {
    const std::string loop_label = code_.make_label();
    const Value arrived = code_.make_register(kBool);
    code_.line("{}:", loop_label);
    code_.line("mbarrier.try_wait.parity.acquire.cluster.shared.b64 {}, [{}], 0", arrived.text, shared_.text);
    code_.line("@!{} bra {}", arrived.text, loop_label);
  }

  void write(const stmt::Shuffle& s) {
    const Value value = code_.get_register(s.value);
    code_.line("shfl.sync.bfly.b32 {}, {}, {}, 31, 0xffffffff", code_.define(s.variable).text, value.text, s.lane_mask);
  }

  void write(const stmt::LoadMatrices& s) {
    const std::string from = format_address({kShared, s.offset});
    code_.line("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, {}", s.words.size(), s.transposed ? ".trans" : "",
               define_results(s.words), from);
  }

  void write(const stmt::Mma& s) {
    std::string fragments;
    for (const std::vector<Expr>* fragment : {&s.a, &s.b, &s.c}) fragments += ", " + format_operands(*fragment);
    code_.line("mma.sync.aligned.{} {}{}", s.atom->name, define_results(s.d), fragments);
  }

  /// An unswizzled matrix's address and two strides, in vectors, at bits 0, 16 and 32.
  Value make_matrix_descriptor(const stmt::SharedMatrix& matrix) {
    const auto [base, displacement] = locate({kShared, matrix.offset});
    const Value vectors = code_.emit_pure(kU32, "bfe.u32", {base, make_literal(4), make_literal(16)});
    const int64_t rest = (displacement + (int64_t{matrix.vector_bytes} << 16)) / 16;
    const Value low = code_.emit_pure(kU32, "add.s32", {vectors, make_literal(rest)});
    return code_.emit_pure(kI64, "mov.b64", {{format("{{{}, {}}}", low.text, matrix.block_bytes / 16), low.depth}});
  }

  void alias_accumulators(std::span<const Expr> variables, std::span<const Expr> sums) {
    for (size_t i = 0; i < variables.size(); ++i)
      sums[i].op() == Op::kVariable ? code_.define(variables[i], code_.value(sums[i]))
                                    : initialize_variable(variables[i], sums[i]);
  }

  void write(const stmt::Wgmma& s) {
    const Value a = make_matrix_descriptor(s.a);
    const Value b = make_matrix_descriptor(s.b);
    alias_accumulators(s.d, s.c);
    code_.line("wgmma.fence.sync.aligned");
    code_.line("wgmma.mma_async.sync.aligned.m64n{}k16.f32.f16.f16 {}, {}, {}, 1, 1, 1, 0, 0", 2 * s.d.size(),
               format_operands(s.d), a.text, b.text);
    code_.line("wgmma.commit_group.sync.aligned");
  }

  void write(const stmt::AwaitWgmma& s) {
    code_.line("wgmma.wait_group.sync.aligned {}", s.pending);
    alias_accumulators(s.results, s.sums);
  }

  void write(const stmt::CopyAsync& s) {
    const std::string to = format_address({kShared, s.to});
    const std::string from = format_address(s.from);
    // Copies that bypass the L1 cache run at half speed unless both sides share their alignment, as only weights do.
    const bool bypasses = kernel_.bindings[s.from.memory] == Access::kConstant;
    // A last operand that is true makes the copy ignore the source and write zeros.
    code_.line("cp.async.{}.shared.global {}, {}, 16{}", bypasses ? "cg" : "ca", to, from,
               s.mask.is(1) ? "" : ", " + code_.value(~s.mask).text);
  }

  void write(const stmt::CommitCopies& /*commit*/) { code_.line("cp.async.commit_group"); }
  void write(const stmt::AwaitCopies& s) { code_.line("cp.async.wait_group {}", s.pending); }
  void write(const stmt::ReleaseNextLaunch& /*release*/) { code_.line("griddepcontrol.launch_dependents"); }
  void write(const stmt::AwaitLaunches& /*await*/) { code_.line("griddepcontrol.wait"); }
  void write(const stmt::ReadClock& s) { code_.line("mov.u32 {}, %globaltimer_lo", code_.define(s.variable).text); }

  const Kernel& kernel_;
  bool is_opencl_;
  PtxCode code_;
  const Expr thread_ = Expr::variable(kThreadVariable, kI32);
  std::vector<Value> bindings_;
  Value shared_;
  std::unordered_set<int> mutables_;
  std::unordered_set<int> wgmma_accumulators_;
  /// For each barrier, whether it needs a proxy fence.
  std::vector<bool> fences_;
  size_t barrier_index_ = 0;
};

}  // namespace

std::string generate_ptx(std::span<const NamedKernel> kernels, const PtxFlavor& flavor) {
  // The oldest PTX version and architecture that have what the kernels may use. The driver compiles for the actual
  // device. Only Hopper runs sm_90a.
  const bool has_clusters = std::ranges::any_of(kernels, [](const NamedKernel& k) { return k.kernel.cluster > 1; });
  const std::string_view version = has_clusters ? "8.1" : flavor.arch >= 90 ? "8.0" : flavor.arch >= 80 ? "7.5" : "6.5";
  const std::string_view architecture = flavor.arch == 90   ? "90a"
                                        : flavor.arch > 90  ? "90"
                                        : flavor.arch >= 86 ? "86"
                                        : flavor.arch >= 80 ? "80"
                                                            : "75";
  std::string text = format(".version {}\n.target sm_{}{}\n.address_size 64\n", version, architecture,
                            flavor.opencl ? ", texmode_independent" : "");
  if (!flavor.opencl) text += ".extern .shared .align 128 .b8 shared_memory[];\n";
  for (const NamedKernel& named : kernels) text += "\n" + PtxFunction(named.kernel, flavor).print(named.name);
  return text;
}

}  // namespace tflare
