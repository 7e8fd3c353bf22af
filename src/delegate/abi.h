// The structs that a TFLite host shares with a classic delegate, as laid out on 64-bit Linux from TFLite 2.14 on. No
// package ships their headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tflare::delegate::abi {

enum Status : int { kOk, kError };

/// The elements follow `size`. An array whose ownership passes to the host must come from malloc.
template <typename T>
struct Array {
  int size;
};
using IntArray = Array<int>;

/// Returns an empty span for null.
template <typename T>
std::span<const T> get_elements(const Array<T>* array) {
  if (array == nullptr) return {};
  return {reinterpret_cast<const T*>(array + 1), static_cast<size_t>(array->size)};
}

struct AffineQuantization {
  const Array<float>* scales;
  const IntArray* zero_points;
  int axis;
};

struct BlockQuantization {
  int scales;
  int zero_points;
  int block_size;
  int axis;
};

struct BlockQuantizationV2 {
  BlockQuantization base;
  /// Supersedes `block_size`, unless null.
  const IntArray* block_shape;
};

struct MultiAxisQuantization {
  int scales;
  int zero_points;
  int block_size;
  const IntArray* axes;
};

struct SparseLevel {
  int is_compressed;
  int dense_size;
  const IntArray* segments;
  const IntArray* indices;
};

struct Sparsity {
  const IntArray* traversal_order;
  const IntArray* block_map;
  const SparseLevel* levels;
  int level_count;
};

enum class Allocation : int { kNone, kReadOnly, kArena, kArenaPersistent, kDynamic, kPersistentReadOnly };
enum class QuantizationKind : int { kNone, kAffine, kBlockwise, kMultiAxis, kBlockwiseV2 };

struct Context;
struct Delegate;

struct Tensor {
  int type;
  void* data;
  IntArray* dims;
  float scale;
  int zero_point;
  Allocation allocation_type;
  size_t bytes;
  const void* allocation;
  const char* name;
  Delegate* delegate;
  int buffer_handle;
  bool data_is_stale;
  bool is_variable;
  QuantizationKind quantization_kind;
  const void* quantization;
  const Sparsity* sparsity;
  const IntArray* dims_signature;
};

struct Node {
  IntArray* inputs;
  IntArray* outputs;
  IntArray* intermediates;
  IntArray* temporaries;
  void* user_data;
  const void* builtin_data;
  const void* custom_data;
  int custom_data_size;
  Delegate* delegate;
  bool might_have_side_effect;
};

struct Registration {
  void* (*init)(Context*, const char* buffer, size_t size);
  void (*free)(Context*, void* user_data);
  Status (*prepare)(Context*, Node*);
  Status (*invoke)(Context*, Node*);
  const void* profiling_string;
  int builtin_code;
  const char* custom_name;
  int version;
  void* registration_external;
  void* async_kernel;
  uint64_t inplace_operator;
};

constexpr int64_t kAllowDynamicTensors = 1;

struct Delegate {
  void* data;
  Status (*prepare)(Context*, Delegate*);
  const void* copy_from_buffer_handle;
  const void* copy_to_buffer_handle;
  void (*free_buffer_handle)(Context*, Delegate*, int* handle);
  int64_t flags;
  void* opaque_delegate_builder;
};

/// One partition.
struct DelegateParams {
  Delegate* delegate;
  IntArray* nodes;
  IntArray* inputs;
  IntArray* outputs;
};

/// One subgraph of an interpreter.
struct Context {
  size_t tensor_count;
  Status (*get_execution_plan)(Context*, IntArray**);
  Tensor* tensors;
  void* impl;
  /// Takes ownership of `dims`.
  Status (*resize_tensor)(Context*, Tensor*, IntArray* dims);
  void (*report_error)(Context*, const char* format, ...);
  /// May move `tensors`.
  Status (*add_tensors)(Context*, int count, int* first);
  Status (*get_node_and_registration)(Context*, int index, Node**, Registration**);
  Status (*replace_node_subsets)(Context*, Registration, const IntArray* nodes, Delegate*);
  void* slots_9_to_18[10];
  Status (*preview_partitioning)(Context*, const IntArray* nodes, DelegateParams**, int* count);
  void* slots_20_to_22[3];
  Status (*acquire_subgraph)(Context*, int index, Context**);
  Status (*release_subgraph)(Context*, int index);
};

/// The return type of `TfLiteXNNPackDelegateOptionsDefault`, padded to cover any release's size.
struct XnnpackOptions {
  static constexpr uint32_t kFlagQs8 = 1;

  int32_t threads;
  /// The flags are `flags[0]` in TFLite 2.14, where a null pointer follows, and `flags[1]` in later releases.
  uint32_t flags[2];
  void* padding[64];
};

static_assert(sizeof(Tensor) == 112 && offsetof(Tensor, quantization_kind) == 80);
static_assert(sizeof(Node) == 80 && sizeof(Registration) == 88 && sizeof(Delegate) == 56);
static_assert(offsetof(Context, acquire_subgraph) == 23 * sizeof(void*));

}  // namespace tflare::delegate::abi
