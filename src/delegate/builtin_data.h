#pragma once

#include "tflite/reader/model.h"

namespace tflare::delegate {

/// Decodes the C struct in which a host keeps a builtin op's options into `op`, whose `code` and `version` are set.
/// Null `data` leaves the defaults. `input_rank` is that of input 0, which sizes the arrays that have no count.
void read_builtin_data(const void* data, size_t input_rank, tflite::Operator& op);

/// Converts from TfLiteType. A type that is unset or unknown becomes one that no op accepts.
tflite::ElementType to_element_type(int host_type);

}  // namespace tflare::delegate
