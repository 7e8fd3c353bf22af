#include <algorithm>

#include "codegen/codegen.h"
#include "codegen/printer.h"
#include "ir/legalize/legalize.h"

namespace tflare {
namespace {

// For HIDDEN, see GlslFlavor::hides_coordinates.
constexpr std::string_view kPrelude = R"(#define I32(x) ((int)(x))
#define U32(x) ((uint)(x))
#define I64(x) ((long)(x))
#define U64(x) ((ulong)(x))
#define F32(x) ((float)(x))
#define FMIN fmin
#define FMAX fmax
#define FABS fabs
#define IS_NAN(x) ((x) != (x))
#define RINT rint
#define AS_F32(x) as_float(x)
#define AS_U32(x) as_uint(x)
#ifdef cl_khr_3d_image_writes
#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
#endif
#if defined(__NV_CL_C_VERSION) || defined(cl_nv_pragma_unroll)
#define HIDDEN(at) ((at) ^ (int)get_group_id(2))
#else
#define HIDDEN(at) (at)
#endif
)";

// PoCL's library converts fp16 in software, and kernels that call it take several times as long to compile.
constexpr std::string_view kPortableFunctions = R"(#define FMA(a, b, c) ((a) * (b) + (c))
#define RECIPROCAL(x) (1.0f / (x))
#define RSQRT rsqrt
#define EXP exp
typedef union { uint word; ushort halves[2]; } Halves;
typedef ushort __attribute__((may_alias)) any_ushort;
#if defined(__clang__) && (defined(__F16C__) || defined(__aarch64__))
#define LOAD_HALF(p) __builtin_load_halff((half*)(p))
#define STORE_HALF(x, p) __builtin_store_halff(x, (half*)(p))
#else
#define LOAD_HALF(p) vload_half(0, (half*)(p))
#define STORE_HALF(x, p) vstore_half_rte(x, 0, (half*)(p))
#endif
static inline float LOW_HALF(uint x) { Halves h = {x}; return LOAD_HALF(h.halves); }
static inline float HIGH_HALF(uint x) { Halves h = {x}; return LOAD_HALF(h.halves + 1); }
static inline uint PACK_HALVES(float a, float b) {
  Halves h;
  STORE_HALF(a, h.halves);
  STORE_HALF(b, h.halves + 1);
  return h.word;
}
)";

class OpenClPrinter final : public Printer {
 public:
  OpenClPrinter(const NamedKernel& named, bool hides_loop_counts)
      : Printer(named.kernel, false), name_(named.name), hides_loop_counts_(hides_loop_counts) {}

 private:
  std::string format_parameter(int i) const {
    const Image* image = find_image(kernel(), i);
    if (image == nullptr) return format("__global uchar* buffer{0}, ulong offset{0}", i);
    const std::string_view shape = image->storage == Storage::kTextureArray ? "2d_array"
                                   : image->get_axis_count() == 1           ? "1d_buffer"
                                   : image->get_axis_count() == 2           ? "2d"
                                                                            : "3d";
    return format("__{}_only image{}_t b{}{}", kernel().bindings[i] == Access::kWrite ? "write" : "read", shape, i,
                  image->get_axis_count() == 1 ? format(", int first{}", i) : "");
  }

  std::string format_signature() override {
    std::vector<std::string> parameters;
    for (int i = 0; i < kernel().bindings.size(); ++i) parameters.push_back(format_parameter(i));
    return format("__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void {}({})", kernel().threads, name_,
                  join_with_commas(parameters));
  }

  void write_prologue() override {
    line("int group = get_group_id(0), thread = get_local_id(0);");
    for (int i = 0; i < kernel().bindings.size(); ++i) {
      if (find_image(kernel(), i) == nullptr) line("__global uchar* b{0} = buffer{0} + offset{0};", i);
    }
    if (kernel().shared_bytes == 0) return;
    line("__local uint4 shared_memory[{}];", ceil_div(kernel().shared_bytes, 16));
    line("__local uchar* shared_base = (__local uchar*)shared_memory;");
  }

  /// PoCL adds barriers to a loop that it can see all threads run alike, and copies all that follows each barrier
  /// within a branch: a large horizontal fusion then compiles for many minutes. So the count seems to depend on the
  /// thread.
  std::string write_loop_preamble(const stmt::For& loop) override {
    const bool hides = hides_loop_counts_ && !std::ranges::any_of(loop.body, contains_barrier);
    return Printer::write_loop_preamble(loop) + (hides ? " + (int)get_local_id(1)" : "");
  }

  void write_barrier() override { line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"); }

  static std::string format_coordinates(int binding, std::span<const std::string> at) {
    if (at.size() == 1) return format("first{} + {}", binding, at[0]);
    return at.size() == 2 ? format("(int2)({})", join_with_commas(at)) : format("(int4)({}, 0)", join_with_commas(at));
  }

  void load_texel(int binding, std::span<const std::string> at) override {
    line("uint4 texel = read_imageui(b{}, HIDDEN({}));", binding, format_coordinates(binding, at));
  }

  void store_texel(int binding, std::span<const std::string> at, std::span<const std::string> channels) override {
    line("write_imageui(b{}, {}, (uint4)({}));", binding, format_coordinates(binding, at), join_with_commas(channels));
  }

  static std::string get_access_type(int bytes) {
    return bytes == 1 ? "uchar" : bytes == 2 ? "any_ushort" : get_words_type("uint", bytes / 4);
  }

  std::string format_lvalue(const Address& address, int bytes) {
    const int64_t displacement = get_displacement(address.offset);
    const std::string base_index = format_expr(address.offset - displacement);
    const bool is_shared = address.memory == kShared;
    return format("*({} {}*)({} + {}{})", is_shared ? "__local" : "__global", get_access_type(bytes),
                  is_shared ? "shared_base" : format("b{}", address.memory), base_index,
                  displacement == 0 ? "" : format(" + {}", displacement));
  }

  void write(const stmt::Load& load) override {
    const std::string from = format_lvalue(load.from, load.bytes);
    const size_t count = load.words.size();
    declare(load.words, !load.mask.is(1));
    write_guarded(load.mask, [&] {
      line("{} words = {};", get_words_type("uint", count), from);
      for (size_t i = 0; i < count; ++i)
        line("{} = words{};", format_expr(load.words[i]), get_component_suffix(i, count));
    });
  }

  void write(const stmt::Store& store) override {
    const std::string to = format_lvalue(store.to, store.bytes);
    const std::string words = join_with_commas(format_exprs(store.words));
    write_guarded(store.mask, [&] { line("{} = ({})({});", to, get_access_type(store.bytes), words); });
  }

  std::string_view name_;
  bool hides_loop_counts_;
};

}  // namespace

std::string generate_opencl(std::span<const NamedKernel> kernels, bool for_pocl) {
  std::string text = format("{}{}{}", kPrelude, kPortableFunctions, format_division_functions("static inline ", true));
  for (NamedKernel named : kernels) {
    // PoCL 3.1 gives wrong results for some kernels that have a barrier inside a branch, though all threads take it.
    const bool lifted = for_pocl && lift_barriers(named.kernel);
    text += "\n" + OpenClPrinter(named, lifted).print();
  }
  return text;
}

}  // namespace tflare
