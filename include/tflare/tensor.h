#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "tflare/types.h"

#pragma GCC visibility push(default)
namespace tflare {

/// An input or an output of a model.
struct TensorSpec {
  std::string name = {};
  /// The tensor's name in the signature, if there is one.
  std::string alias = {};
  DataType type = DataType::kF32;
  Shape shape = {};
  /// Real value = scale * (stored value - zero_point). The scale is 0 unless the tensor is quantized.
  float scale = 0;
  int64_t zero_point = 0;
};

/// The element type that corresponds to the C++ type `T`.
template <typename T>
constexpr DataType data_type_of() {
  using enum DataType;
  if constexpr (std::is_same_v<T, bool>) return kBool;
  if constexpr (std::is_same_v<T, float>) return kF32;
  static_assert(std::is_same_v<T, float> || (std::is_integral_v<T> && (sizeof(T) < 8 || std::is_signed_v<T>)));
  constexpr bool kSigned = std::is_signed_v<T>;
  if constexpr (sizeof(T) == 1) return kSigned ? kI8 : kU8;
  if constexpr (sizeof(T) == 2) return kSigned ? kI16 : kU16;
  if constexpr (sizeof(T) == 4) return kSigned ? kI32 : kU32;
  return kI64;
}

/// Dense, row-major elements in host memory. Copies share that memory, and keep it alive.
class Tensor {
 public:
  /// Allocates zero-initialized memory.
  explicit Tensor(TensorSpec spec);
  /// Uses `memory`, which must be large enough.
  Tensor(TensorSpec spec, std::shared_ptr<std::byte> memory);

  const TensorSpec& spec() const { return spec_; }
  const std::string& name() const { return spec_.name; }
  DataType type() const { return spec_.type; }
  const Shape& shape() const { return spec_.shape; }
  std::span<std::byte> bytes() const { return {memory_.get(), size_}; }

  /// Throws unless the elements are of type `T`.
  template <typename T>
  std::span<T> elements() const {
    require_type(data_type_of<std::remove_const_t<T>>());
    return {reinterpret_cast<T*>(memory_.get()), size_ / sizeof(T)};
  }

 private:
  void require_type(DataType type) const;

  TensorSpec spec_;
  size_t size_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace tflare
#pragma GCC visibility pop
