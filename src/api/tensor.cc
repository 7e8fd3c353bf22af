#include "tflare/tensor.h"

#include "base/error.h"
#include "base/types.h"
#include "session/model_data.h"

namespace tflare {

Tensor::Tensor(TensorSpec spec) : Tensor(std::move(spec), nullptr) {
  const auto owner = std::make_shared<std::vector<std::byte>>(size_);
  memory_ = {owner, owner->data()};
}

Tensor::Tensor(TensorSpec spec, std::shared_ptr<std::byte> memory)
    : spec_(std::move(spec)),
      size_(get_byte_size(spec_.type, validate_shape(spec_.shape))),
      memory_(std::move(memory)) {}

void Tensor::require_type(DataType type) const {
  if (type == spec_.type) return;
  fail(ErrorKind::kInvalidArgument, "tensor '{}' has type {}, not {}", spec_.name, tflare::get_name(spec_.type),
       tflare::get_name(type));
}

}  // namespace tflare
