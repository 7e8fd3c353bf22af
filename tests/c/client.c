/* Creates delegates as a C application does. No package ships TFLite's C API, so a Python test supplies the host. */
#include <stddef.h>
#include <string.h>

#include "tflare/delegate.h"

_Static_assert(sizeof(TfLiteGpuDelegateOptionsV2) == 56, "the stock struct's size");
_Static_assert(offsetof(TfLiteGpuDelegateOptionsV2, experimental_flags) == 24, "the stock struct's layout");

int has_stock_defaults(void) {
  const TfLiteGpuDelegateOptionsV2 options = TfLiteGpuDelegateOptionsV2Default();
  return options.is_precision_loss_allowed == -1 && options.inference_preference == 0 &&
         options.inference_priority1 == 1 && options.inference_priority2 == 0 && options.inference_priority3 == 0 &&
         options.experimental_flags == 1 && options.max_delegated_partitions == 1 &&
         options.serialization_dir == NULL && options.model_token == NULL;
}

struct TfLiteDelegate* create_default(void) { return TfLiteGpuDelegateV2Create(NULL); }

struct TfLiteDelegate* create_with_options(int priority, int flags, int partitions) {
  TfLiteGpuDelegateOptionsV2 options = TfLiteGpuDelegateOptionsV2Default();
  options.inference_priority1 = priority;
  options.experimental_flags = flags;
  options.max_delegated_partitions = partitions;
  return TfLiteGpuDelegateV2Create(&options);
}

void delete_delegate(struct TfLiteDelegate* delegate) { TfLiteGpuDelegateV2Delete(delegate); }

static const TfLiteDelegatePlugin* get_plugin(int stable) {
  return stable ? TFL_TheStableDelegate.delegate_plugin : TfLiteGpuDelegatePluginCApi();
}

/* `settings` is a complete TFLiteSettings flatbuffer. */
struct TfLiteDelegate* create_with_plugin(int stable, const char* settings) {
  uint32_t root = 0;
  memcpy(&root, settings, sizeof root);
  struct TfLiteDelegate* delegate = get_plugin(stable)->create(settings + root);
  return delegate != NULL && get_plugin(stable)->get_delegate_errno(delegate) == 0 ? delegate : NULL;
}

void destroy_with_plugin(struct TfLiteDelegate* delegate) { get_plugin(0)->destroy(delegate); }
