#include "backends/emulator/mma.h"

#include <array>
#include <bit>

#include "base/types.h"

namespace tflare::emulator {
namespace {

constexpr int kMaxRows = 16;
constexpr int kMaxWords = 8;
constexpr int kMaxLanes = 64;
/// Divides every atom's `n`; a loop of a constant trip count vectorizes.
constexpr int kColumnStep = 8;

struct Fp16 {
  using Number = float;
  static constexpr int kPerWord = 2;
  static float get_element(uint32_t word, int i) { return half_to_float(static_cast<uint16_t>(word >> (16 * i))); }
};

struct Tf32 {
  using Number = float;
  static constexpr int kPerWord = 1;
  static float get_element(uint32_t word, int /*i*/) { return std::bit_cast<float>(word & 0xffffe000); }
};

/// Accumulated as unsigned, so that sums wrap.
struct Int8 {
  using Number = uint32_t;
  static constexpr int kPerWord = 4;
  static uint32_t get_element(uint32_t word, int i) { return static_cast<int8_t>(word >> (8 * i)); }
};

Scalar to_scalar(float sum) { return float_to_scalar(sum); }
Scalar to_scalar(uint32_t sum) { return static_cast<int32_t>(sum); }

/// Calls `visit(register_index, lane, position)` for every register of every lane.
template <typename Visit>
void for_each_register(const FragmentLayout& layout, int lane_count, const Visit& visit) {
  std::array<FragmentOffset, kMaxLanes> positions;
  for (int index = 0, count = layout.get_register_count(); index < count; ++index) {
    visit(index, 0, positions[0] = layout.get_register_offset(index));
    // A lane's position is that of the lane without its lowest set bit, plus that bit's offset.
    for (unsigned lane = 1; lane < lane_count; ++lane)
      visit(index, lane, positions[lane] = positions[lane & (lane - 1)] + layout.lane_bits[std::countr_zero(lane)]);
  }
}

template <typename Format>
void multiply(const MmaAtom& atom, std::span<const Scalar* const> inputs, std::span<Scalar* const> d) {
  using Number = Format::Number;
  // Both operands are stored as [k][row].
  using Operand = std::array<std::array<Number, kMaxRows>, kMaxWords * Format::kPerWord>;
  const auto unpack = [&](const FragmentLayout& layout, std::span<const Scalar* const> registers, Operand& matrix) {
    for_each_register(layout, atom.subgroup_size, [&](int index, int lane, FragmentOffset at) {
      for (int i = 0; i < Format::kPerWord; ++i)
        matrix[at.column * Format::kPerWord + i][at.row] = Format::get_element(registers[index][lane], i);
    });
  };
  Operand a;
  Operand b;
  std::array<std::array<Number, kMaxRows>, kMaxRows> sums;
  unpack(atom.a, inputs, a);
  unpack(atom.b, inputs.subspan(atom.a.get_register_count()), b);
  for_each_register(atom.c, atom.subgroup_size,
                    [c = inputs.last(d.size()), &sums](int index, int lane, FragmentOffset at) {
                      sums[at.row][at.column] = std::bit_cast<Number>(static_cast<uint32_t>(c[index][lane]));
                    });

  for (int first = 0; first < atom.n; first += kColumnStep) {
    for (int k = 0; k < atom.k_bytes / 4 * Format::kPerWord; ++k) {
      for (int row = 0; row < atom.m; ++row) {
        for (int i = 0; i < kColumnStep; ++i) sums[row][first + i] += a[k][row] * b[k][first + i];
      }
    }
  }
  for_each_register(atom.c, atom.subgroup_size, [&](int index, int lane, FragmentOffset at) {
    d[index][lane] = to_scalar(sums[at.row][at.column]);
  });
}

}  // namespace

void execute_mma(const MmaAtom& atom, std::span<const Scalar* const> inputs, std::span<Scalar* const> d) {
  switch (atom.operand) {
    case DataType::kF16: return multiply<Fp16>(atom, inputs, d);
    case DataType::kF32: return multiply<Tf32>(atom, inputs, d);
    default: return multiply<Int8>(atom, inputs, d);
  }
}

}  // namespace tflare::emulator
