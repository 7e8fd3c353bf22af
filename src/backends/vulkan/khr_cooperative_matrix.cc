#include <cstring>
#include <map>
#include <span>
#include <string_view>

#include "backends/vulkan/spirv.h"

namespace tflare::vulkan {
namespace {

// From the SPIR-V specification and its extensions.
constexpr size_t kHeaderWords = 5;
constexpr size_t kBoundWord = 3;
enum Opcode : uint16_t {
  kExtension = 10,
  kCapability = 17,
  kTypeInt = 21,
  kTypeFloat = 22,
  kConstant = 43,
  kTypeMatrixKhr = 4456,
  kMulAddKhr = 4459,
  kTypeMatrixNv = 5358,
  kMulAddNv = 5361,
};
constexpr uint32_t kMatrixCapabilityNv = 5357;
constexpr uint32_t kMatrixCapabilityKhr = 6022;
enum Use : uint8_t { kA, kB, kAccumulator };
constexpr uint32_t kAllSigned = 0xf;

using Operands = std::vector<uint32_t>;

Operands encode_string_literal(std::string_view text) {
  Operands words(text.size() / 4 + 1);
  std::memcpy(words.data(), text.data(), text.size());
  return words;
}

}  // namespace

std::vector<uint32_t> convert_to_khr_cooperative_matrix(const std::vector<uint32_t>& words) {
  std::vector<uint32_t> output(words.begin(), words.begin() + kHeaderWords);
  const auto emit_instruction = [&](uint32_t opcode, const Operands& operands) {
    output.push_back(static_cast<uint32_t>(operands.size() + 1) << 16 | opcode);
    output.append_range(operands);
  };
  // The types and constants declared so far, by id.
  std::map<uint32_t, std::pair<uint32_t, Operands>> declarations;
  for (std::span<const uint32_t> remaining = std::span(words).subspan(kHeaderWords); !remaining.empty();
       remaining = remaining.subspan(remaining[0] >> 16)) {
    uint32_t opcode = remaining[0] & 0xffff;
    Operands operands(remaining.begin() + 1, remaining.begin() + (remaining[0] >> 16));
    if (opcode == kTypeInt || opcode == kTypeFloat || opcode == kTypeMatrixNv)
      declarations[operands[0]] = {opcode, operands};
    if (opcode == kConstant) declarations[operands[1]] = {opcode, operands};

    if (opcode == kCapability && operands[0] == kMatrixCapabilityNv) {
      operands = {kMatrixCapabilityKhr};
    } else if (opcode == kExtension && operands == encode_string_literal("SPV_NV_cooperative_matrix")) {
      operands = encode_string_literal("SPV_KHR_cooperative_matrix");
    } else if (opcode == kTypeMatrixNv) {
      // The operands are the ids of the result, the element type, the scope, the row count and the column count.
      const uint32_t bits = declarations.at(operands[1]).second[1];
      const Operands& columns = declarations.at(operands[4]).second;
      const uint32_t use = output[kBoundWord]++;
      emit_instruction(kConstant, {columns[0], use, bits == 32 ? kAccumulator : columns[2] == 8 ? kB : kA});
      operands.push_back(use);
      opcode = kTypeMatrixKhr;
    } else if (opcode == kMulAddNv) {
      const uint32_t element = declarations.at(operands[0]).second[1];
      if (declarations.at(element).first == kTypeInt) operands.push_back(kAllSigned);
      opcode = kMulAddKhr;
    }
    emit_instruction(opcode, operands);
  }
  return output;
}

}  // namespace tflare::vulkan
