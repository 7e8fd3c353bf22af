// GLSL has no pointers, so each memory is an array of one type: the widest vector that none of its stores divides.
// Wider accesses take several elements, and narrower loads pick components. Vulkan lets arrays lie over one another,
// and then each size of access has its own.
#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "codegen/codegen.h"
#include "codegen/printer.h"
#include "ir/legalize/legalize.h"
#include "ir/traverse.h"

namespace tflare {
namespace {

constexpr std::string_view kPrelude = R"(precision highp float;
precision highp int;
#define I32(x) int(x)
#define U32(x) uint(x)
#define F32(x) float(x)
#define AS_F32 uintBitsToFloat
#define AS_U32 floatBitsToUint
#define FMA(a, b, c) ((a) * (b) + (c))
#define FMIN min
#define FMAX max
#define FABS abs
#define IS_NAN isnan
#define RINT roundEven
#define RECIPROCAL(x) (1.0f / (x))
#define RSQRT inversesqrt
#define EXP exp
)";

// unpackHalf2x16 returns mediump, which would lower the precision of what is computed from it.
constexpr std::string_view kUnpack = R"(float LOW_HALF(uint x) { return unpackHalf2x16(x).x; }
float HIGH_HALF(uint x) { return unpackHalf2x16(x).y; }
)";

constexpr std::string_view kPack = "uint PACK_HALVES(float a, float b) { return packHalf2x16(vec2(a, b)); }\n";

// llvmpipe's packHalf2x16 rounds toward zero, which biases every layer.
constexpr std::string_view kRoundThenPack = R"(uint PACK_HALVES(float a, float b) {
  uvec2 bits = floatBitsToUint(vec2(a, b));
  uvec2 size = min(bits & 0x7fffffffu, 0x7fc00000u);
  size = (size + 0xfffu + ((size >> 13) & 1u)) & 0xffffe000u;
  return packHalf2x16(uintBitsToFloat(size | (bits & 0x80000000u)));
}
)";

constexpr std::string_view kIntegerFp16Functions = R"(float LOW_HALF(uint x) {
  uint size = x & 0x7fffu;
  uint bits = size < 0x400u ? AS_U32(float(int(size)) / 16777216.0f) : (size << 13) + (size < 0x7c00u ? 0x38000000u : 0x70000000u);
  return AS_F32(bits | (x & 0x8000u) << 16);
}
float HIGH_HALF(uint x) { return LOW_HALF(x >> 16); }
uint to_half(float x) {
  uint size = AS_U32(x) & 0x7fffffffu;
  uint large = size > 0x7f800000u ? 0x7e00u : min((size - 0x37fff001u + (size >> 13 & 1u)) >> 13, 0x7c00u);
  uint small = uint(int(roundEven(abs(x) * 16777216.0f)));
  return (size < 0x38800000u ? small : large) | (AS_U32(x) >> 16 & 0x8000u);
}
uint PACK_HALVES(float a, float b) { return to_half(a) | to_half(b) << 16; }
)";

std::string format_fp16_functions(const GlslFlavor& flavor) {
  return flavor.emulates_fp16_conversion
             ? std::string(kIntegerFp16Functions)
             : format("{}{}", kUnpack, flavor.rounds_fp16_to_nearest ? kPack : kRoundThenPack);
}

// OpSDot on four packed bytes, with the capabilities DotProduct and DotProductInput4x8BitPacked.
constexpr std::string_view kDotBytes =
    R"(spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018], id = 4450)
int dot_packed(uint a, uint b, spirv_literal int packing);
#define DOT_BYTES(a, b) dot_packed(a, b, 0)
)";

/// The execution mode SignedZeroInfNanPreserve for fp32, with its capability.
constexpr std::string_view kPreserveSpecialValues =
    R"(spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);
)";

/// A zero that no compiler can constant-fold.
constexpr std::string_view kHiddenZero = "int(gl_WorkGroupID.z)";

/// A token, and an extension that a shader which contains it requires.
constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kExtensions = {{
    {"subgroupShuffle", "GL_KHR_shader_subgroup_shuffle"},
    {" utexture", "GL_EXT_samplerless_texture_functions"},
    {"uint16_t", "GL_EXT_shader_16bit_storage"},
    {"uint8_t", "GL_EXT_shader_8bit_storage"},
    {"shared Shared", "GL_EXT_shared_memory_block"},
    {"DOT_BYTES", "GL_EXT_spirv_intrinsics"},
    {"spirv_execution_mode", "GL_EXT_spirv_intrinsics"},
    {"coopmatNV", "GL_KHR_memory_scope_semantics"},
    {"coopmatNV", "GL_NV_cooperative_matrix"},
    {"fcoopmatNV", "GL_EXT_shader_explicit_arithmetic_types_float16"},
    {"icoopmatNV", "GL_NV_integer_cooperative_matrix"},
    {"icoopmatNV", "GL_EXT_shader_explicit_arithmetic_types_int8"},
    {"icoopmatNV", "GL_EXT_shader_explicit_arithmetic_types_int32"},
}};

class GlslPrinter final : public Printer {
 public:
  GlslPrinter(const Kernel& kernel, GlslFlavor flavor)
      : Printer(kernel, true), flavor_(flavor), usages_(kernel.bindings.size() + 1) {
    for_each_memory_use(kernel, [this](const MemoryUse& use) {
      Usage& used = get_usage(use.memory);
      used.sizes.insert(use.bytes);
      if (use.writes) used.narrowest_store = std::min(used.narrowest_store, use.bytes);
      used.is_read = used.is_read || !use.writes;
    });
    // A matrix is loaded word by word.
    for_each_statement(kernel.body, [this](const StatementInfo& info) {
      if (info.is<stmt::LoadMatrices>()) get_usage(kShared).sizes.insert(4);
    });
  }

 private:
  struct Usage {
    std::set<int> sizes;
    int narrowest_store = 16;
    bool is_read = false;
  };

  Usage& get_usage(int memory) { return usages_[memory - kShared]; }
  bool is_read_back(int binding) { return kernel().bindings[binding] == Access::kWrite && get_usage(binding).is_read; }

  /// The size of the elements that an access of `bytes` goes through.
  int get_element_bytes(int memory, int bytes) {
    // Compilers take two blocks of one binding to be apart, so a binding that is read back gets only one.
    const bool overlays = memory == kShared ? flavor_.shared_blocks : flavor_.vulkan && !is_read_back(memory);
    if (overlays) return flavor_.narrow_stores ? bytes : std::max(bytes, 4);
    const Usage& used = get_usage(memory);
    const int widest = used.sizes.empty() ? 4 : *used.sizes.rbegin();
    return std::max(std::min(widest, used.narrowest_store), 4);
  }

  static std::string get_element_type(int bytes) {
    return bytes < 4 ? format("uint{}_t", 8 * bytes) : get_words_type("uvec", bytes / 4);
  }

  static std::string get_array_name(int memory, int element) {
    return memory == kShared ? format("shared_{}", element) : format("b{}_{}", memory, element);
  }

  std::string declare_array(int memory, int element) {
    const std::string array = format("{} {}", get_element_type(element), get_array_name(memory, element));
    if (memory == kShared) {
      const int64_t count = round_up(kernel().shared_bytes, 16) / element;
      return flavor_.shared_blocks ? format("shared Shared{} {{ {}[{}]; }};\n", element, array, count)
                                   : format("shared {}[{}];\n", array, count);
    }
    const std::string_view access = kernel().bindings[memory] != Access::kWrite ? "readonly "
                                    : is_read_back(memory)                      ? "coherent "
                                                                                : "";
    return format("layout(std430, binding = {0}) {1}buffer Binding{0}_{2} {{ {3}[]; }};\n", memory, access, element,
                  array);
  }

  std::string declare_image(int binding, const Image& image) {
    const int unit = flavor_.vulkan ? binding : get_gles_unit(kernel().bindings, kernel().images, binding);
    const std::string_view shape = image.storage == Storage::kTextureArray ? "2DArray"
                                   : image.get_axis_count() == 1           ? "Buffer"
                                   : image.get_axis_count() == 2           ? "2D"
                                                                           : "3D";
    if (kernel().bindings[binding] != Access::kWrite) {
      return format("layout(binding = {}) uniform highp u{}{} b{};\n", unit, flavor_.vulkan ? "texture" : "sampler",
                    shape, binding);
    }
    return format("layout({}{}ui, binding = {}) writeonly uniform highp uimage{} b{};\n",
                  std::string_view("rgba", image.texel.channels), 8 * image.texel.channel_bytes, unit, shape, binding);
  }

  std::string format_signature() override {
    std::string text = format("layout(local_size_x = {}) in;\n", kernel().threads);
    if (flavor_.preserves_special_values) text += kPreserveSpecialValues;
    for (int memory = kShared; memory < std::ssize(kernel().bindings); ++memory) {
      if (const Image* image = find_image(kernel(), memory)) {
        text += declare_image(memory, *image);
        continue;
      }
      std::set<int> elements;
      for (const int bytes : get_usage(memory).sizes) elements.insert(get_element_bytes(memory, bytes));
      for (const int element : elements) text += declare_array(memory, element);
    }
    return text + "void main()";
  }

  void write_prologue() override {
    const Grid grid = get_glsl_grid(kernel().groups);
    line("int thread = int(gl_LocalInvocationID.x);");
    line("int group = int(gl_WorkGroupID.x{});", grid.y == 1 ? "" : format(" + gl_WorkGroupID.y * {}u", grid.x));
    // GLSL ES allows no barrier after a return, even one that the whole group takes. So padding groups skip the body.
    if (int64_t{grid.x} * grid.y > kernel().groups) line("if (uint(group) < {}u) {{", kernel().groups);
  }

  void write_epilogue() override {
    const Grid grid = get_glsl_grid(kernel().groups);
    if (int64_t{grid.x} * grid.y > kernel().groups) line("}}");
  }

  /// Writes no unroll pragma: GLSL ES has none, and NVIDIA's Vulkan driver produced faster code without it.
  std::string write_loop_preamble(const stmt::For& loop) override {
    return format("{}{}", format_atom(loop.count), flavor_.hides_loop_counts ? format(" + {}", kHiddenZero) : "");
  }

  bool has_byte_dot() const override { return flavor_.byte_dot; }

  /// The elements that an access covers; or if it is less than one and at least a word, that one's components.
  std::vector<std::string> format_lvalues(const Address& address, int bytes) {
    const int element = get_element_bytes(address.memory, bytes);
    const Expr index = address.offset / element;
    const int64_t first = get_displacement(index);
    const std::string base_index = format_atom(index - first);
    std::vector<std::string> result;
    for (int64_t i = first; i < first + ceil_div(bytes, element); ++i) {
      result.push_back(
          format("{}[{}{}]", get_array_name(address.memory, element), base_index, i == 0 ? "" : format(" + {}", i)));
    }
    if (bytes < element && element > 4) {
      const std::string whole = std::exchange(result, {}).front();
      for (int i = 0; i < bytes / 4; ++i)
        result.push_back(format("{}[{}]", whole, format_expr(address.offset % element / 4 + i)));
    }
    return result;
  }

  void write(const stmt::Load& load) override {
    const size_t count = load.words.size();
    const std::string from = join_with_commas(format_lvalues(load.from, load.bytes));
    declare(load.words, !load.mask.is(1));
    write_guarded(load.mask, [&] {
      line("{0} words = {0}({1});", get_words_type("uvec", count), from);
      for (size_t i = 0; i < count; ++i)
        line("{} = words{};", format_expr(load.words[i]), get_component_suffix(i, count));
    });
  }

  void write(const stmt::Store& store) override {
    const std::vector<std::string> to = format_lvalues(store.to, store.bytes);
    const std::vector<std::string> words = format_exprs(store.words);
    const size_t width = words.size() / to.size();
    write_guarded(store.mask, [&] {
      if (store.bytes < 4 && get_element_bytes(store.to.memory, store.bytes) == 4)
        return write_atomic_merge(store, to[0], words[0]);
      for (size_t i = 0; i < to.size(); ++i) {
        line("{} = {}({});", to[i], get_element_type(store.bytes / static_cast<int>(to.size())),
             join_with_commas({&words[i * width], width}));
      }
    });
  }

  /// Other threads may be writing the rest of the word.
  void write_atomic_merge(const stmt::Store& store, const std::string& to, const std::string& value) {
    const std::string shift = format_atom(store.to.offset % 4 * 8);
    const std::string_view bits = store.bytes == 1 ? "0xffu" : "0xffffu";
    line("atomicAnd({}, ~({} << {}));", to, bits, shift);
    line("atomicOr({}, ({} & {}) << {});", to, value, bits, shift);
  }

  static std::string format_coordinates(std::span<const std::string> at) {
    return at.size() == 1 ? at[0] : format("ivec{}({})", at.size(), join_with_commas(at));
  }

  void load_texel(int binding, std::span<const std::string> at) override {
    line("uvec4 texel = texelFetch(b{}, {}{}{});", binding, format_coordinates(at),
         flavor_.hides_coordinates ? format(" ^ {}", kHiddenZero) : "", at.size() == 1 ? "" : ", 0");
  }

  void store_texel(int binding, std::span<const std::string> at, std::span<const std::string> channels) override {
    line("imageStore(b{}, {}, uvec4({}));", binding, format_coordinates(at), join_with_commas(channels));
  }

  void write_barrier() override {
    bool orders_buffers = false;
    for (int i = 0; i < kernel().bindings.size(); ++i) orders_buffers = orders_buffers || is_read_back(i);
    if (orders_buffers) {
      line("groupMemoryBarrier();");
    } else if (!flavor_.barrier_orders_shared) {
      line("memoryBarrierShared();");
    }
    line("barrier();");
  }

  void write(const stmt::Shuffle& shuffle) override {
    const std::string value = format_expr(shuffle.value);
    line("{} {} = subgroupShuffleXor({}, {}u);", get_type_name(shuffle.variable.type()), format_expr(shuffle.variable),
         value, shuffle.lane_mask);
  }

  /// For the loads that `expand_matrix_loads` left: each lane gets the row's offset by a shuffle.
  void write(const stmt::LoadMatrices& load) override {
    const std::string offset = format_atom(load.offset);
    const int element = get_element_bytes(kShared, 4);
    const auto format_word = [&](size_t matrix, std::string_view row, std::string_view column) {
      const std::string index =
          format("(subgroupShuffle({}, uint({} + {})) / 4 + {})", offset, 8 * matrix, row, column);
      return element == 4 ? format("{}[{}]", get_array_name(kShared, 4), index)
                          : format("{0}[{1} / {2}][{1} % {2}]", get_array_name(kShared, element), index, element / 4);
    };
    for (size_t i = 0; i < load.words.size(); ++i) {
      if (!load.transposed) {
        line("uint {} = {};", format_expr(load.words[i]), format_word(i, "thread % 32 / 4", "thread % 4"));
        continue;
      }
      line("uint {0} = ({1} >> (thread & 4) * 4 & 0xffffu) | {2} >> (thread & 4) * 4 << 16;",
           format_expr(load.words[i]), format_word(i, "thread % 4 * 2", "thread % 32 / 8"),
           format_word(i, "thread % 4 * 2 + 1", "thread % 32 / 8"));
    }
  }

  void write(const stmt::Mma& multiply) override {
    const MmaAtom& shape = *multiply.atom;
    const bool is_integer = shape.operand == DataType::kI8;
    const int per_word = is_integer ? 4 : 2;
    const int k = shape.k_bytes / 4 * per_word;
    std::vector<std::string> a = format_exprs(multiply.a);
    if (flavor_.matrices_by_rows && a.size() == 4) std::swap(a[1], a[2]);
    const std::vector<std::string> b = format_exprs(multiply.b);
    const std::vector<std::string> c = format_exprs(multiply.c);
    const auto declare_matrix = [&](char matrix, int bits, int rows, int columns) {
      line("{}coopmatNV<{}, gl_ScopeSubgroup, {}, {}> {};", is_integer ? 'i' : 'f', bits, rows, columns, matrix);
    };
    const auto define_operand = [&](char matrix, int rows, int columns, const std::vector<std::string>& words) {
      declare_matrix(matrix, 32 / per_word, rows, columns);
      for (size_t i = 0; i < words.size() * per_word; ++i) {
        const std::string& bits = words[i / per_word];
        line("{}[{}] = {}{};", matrix, i,
             is_integer ? format("unpack8(int({}))", bits) : format("unpackFloat2x16({})", bits),
             get_component_suffix(i % per_word, per_word));
      }
    };
    declare(multiply.d, false);
    write_guarded(Expr::boolean(true), [&] {
      define_operand('a', shape.m, k, a);
      define_operand('b', k, shape.n, b);
      declare_matrix('c', 32, shape.m, shape.n);
      for (size_t i = 0; i < c.size(); ++i) line("c[{}] = {};", i, c[i]);
      line("c = coopMatMulAddNV(a, b, c);");
      for (size_t i = 0; i < c.size(); ++i) line("{} = c[{}];", format_expr(multiply.d[i]), i);
    });
  }

  GlslFlavor flavor_;
  /// Shared memory, then the bindings.
  std::vector<Usage> usages_;
};

}  // namespace

Grid get_glsl_grid(int groups) {
  constexpr int kMaxGroupsPerAxis = 65535;
  const int64_t rows = ceil_div(groups, kMaxGroupsPerAxis);
  return {static_cast<int>(ceil_div(groups, rows)), static_cast<int>(rows)};
}

int get_gles_unit(std::span<const Access> bindings, std::span<const Image> images, int binding) {
  int unit = 0;
  for (int i = 0; i < binding; ++i) {
    if (!images[i].is_buffer() && (bindings[i] == Access::kWrite) == (bindings[binding] == Access::kWrite)) ++unit;
  }
  return unit;
}

std::string generate_glsl(Kernel kernel, GlslFlavor flavor) {
  if (flavor.matrices) expand_matrix_loads(kernel);
  const std::string function = GlslPrinter(kernel, flavor).print();
  const auto contains_token = [&](std::string_view word) { return function.contains(word); };
  std::string text = flavor.vulkan ? "#version 450\n" : "#version 310 es\n";
  for (const auto& [word, extension] : kExtensions) {
    if (contains_token(word) && !text.contains(format("{} ", extension)))
      text += format("#extension {} : require\n", extension);
  }
  return format("{}{}{}{}{}\n{}", text, kPrelude, format_fp16_functions(flavor),
                contains_token("DOT_BYTES") ? kDotBytes : "", format_division_functions("", false), function);
}

}  // namespace tflare
