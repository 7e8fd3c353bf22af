// Rewrites what a Target lacks in terms of what it has, so that the code generators stay small.
#pragma once

#include "ir/kernel.h"
#include "target/target.h"

namespace tflare {

/// Returns a kernel with the same meaning, and
/// - no kTanh or kErf: short formulas without branches, good to about 1e-6, are faster than the drivers' libraries;
/// - only whole texels loaded from and stored to images;
/// - without Target::full_math, no kLog, kSin, kCos, kPow or kAtan2;
/// - without Target::exact_division, only kDiv and kSqrt of floats whose rounding error does not matter;
/// - without Target::nan_min_max, only kMin and kMax of floats that may return either operand if one is NaN;
/// - without Target::pack_bytes, no kPackBytes;
/// - without Target::int64, no kI64;
/// - without Target::narrow_access, only loads of whole words. Narrow stores remain, and the code generator merges each
/// into
///   its word atomically.
Kernel legalize(Kernel kernel, const Target& target);

/// The passes of `legalize` that have files of their own.
void expand_math(Kernel& kernel, const Target& target);
/// Replaces `expr` if the Target's instruction for its own op deviates from IEEE 754.
Expr expand_ieee_op(const Expr& expr, const Target& target);
void split_int64(Kernel& kernel);
void fit_texels(Kernel& kernel);

/// For code generators that multiply matrices but cannot load them: turns each LoadMatrices into plain loads, unless it
/// is transposed or its offset depends on what other lanes have loaded.
void expand_matrix_loads(Kernel& kernel);

/// Leaves no barrier inside an If: groups that skipped one now execute its barriers too. For a Target without
/// subgroups. Returns whether it moved any.
bool lift_barriers(Kernel& kernel);
/// Whether it is a Barrier, or has one within.
bool contains_barrier(const Statement& statement);

/// Null unless `memory`, as in an Address, is an image.
const Image* find_image(const Kernel& kernel, int memory);
/// The result of a load of `bytes` at `offset`, extracted from `loaded_word`, which contains its first byte.
Expr extract_narrow_load(const Expr& loaded_word, const Expr& offset, int bytes);

}  // namespace tflare
