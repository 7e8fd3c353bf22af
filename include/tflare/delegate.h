/* The C entry points of libtflare_delegate.so that replace those of TFLite's GPU delegate. A program that includes
 * TFLite's own gpu/delegate.h keeps that header, and only links the other library. */
#pragma once

#include <stdint.h>

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

struct TfLiteDelegate;

typedef struct TfLiteGpuDelegateOptionsV2 {
  int32_t is_precision_loss_allowed;
  int32_t inference_preference;
  int32_t inference_priority1;
  int32_t inference_priority2;
  int32_t inference_priority3;
  int64_t experimental_flags;
  int32_t max_delegated_partitions;
  const char* serialization_dir;
  const char* model_token;
} TfLiteGpuDelegateOptionsV2;

TfLiteGpuDelegateOptionsV2 TfLiteGpuDelegateOptionsV2Default(void);
/* NULL selects the defaults. Invalid options are reported when the delegate is applied to a graph. */
struct TfLiteDelegate* TfLiteGpuDelegateV2Create(const TfLiteGpuDelegateOptionsV2* options);
void TfLiteGpuDelegateV2Delete(struct TfLiteDelegate* delegate);

typedef struct TfLiteDelegatePlugin {
  /* `settings` points at the root table of a TFLiteSettings flatbuffer. */
  struct TfLiteDelegate* (*create)(const void* settings);
  void (*destroy)(struct TfLiteDelegate* delegate);
  int (*get_delegate_errno)(struct TfLiteDelegate* delegate);
} TfLiteDelegatePlugin;

const TfLiteDelegatePlugin* TfLiteGpuDelegatePluginCApi(void);

typedef struct TfLiteStableDelegate {
  const char* delegate_abi_version;
  const char* delegate_name;
  const char* delegate_version;
  const TfLiteDelegatePlugin* delegate_plugin;
} TfLiteStableDelegate;

extern const TfLiteStableDelegate TFL_TheStableDelegate;

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
