#pragma once

#include "tflite/reader/flat_table.h"
#include "tflite/reader/model.h"

namespace tflare::tflite {

/// Decodes the two option unions of an Operator table into `op`, whose `code` is set. An unknown or rejected field,
/// value or table type sets `op.unsupported_reason`.
void read_options(const FlatTable& operator_table, Operator& op);

}  // namespace tflare::tflite
