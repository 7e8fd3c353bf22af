// The three entry points through which hosts create a delegate.
#include "delegate/delegate.h"
#include "delegate/partition.h"
#include "tflare/delegate.h"

namespace tflare::delegate {
namespace {

using ErrorReporter = void (*)(const char*);

/// Reports the error and returns null if `read` throws.
template <typename ReadSettings>
TfLiteDelegate* create_delegate(ErrorReporter report, const ReadSettings& read) noexcept {
  try {
    return reinterpret_cast<TfLiteDelegate*>(new Delegate(read()));
  } catch (const std::exception& error) {
    report != nullptr ? report(error.what()) : log_message(error.what());
    return nullptr;
  }
}

void destroy_delegate(TfLiteDelegate* delegate) { delete reinterpret_cast<Delegate*>(delegate); }

constexpr TfLiteDelegatePlugin kPlugin = {
    .create =
        [](const void* root) {
          return create_delegate(nullptr, [&] { return read_settings(tflite::FlatTable::from_trusted_pointer(root)); });
        },
    .destroy = destroy_delegate,
    .get_delegate_errno = [](TfLiteDelegate*) { return 0; }};

const char* get_or_empty(const char* text) { return text != nullptr ? text : ""; }

}  // namespace
}  // namespace tflare::delegate

using tflare::Settings;
using tflare::delegate::create_delegate;
using tflare::delegate::destroy_delegate;
using tflare::delegate::get_or_empty;

#pragma GCC visibility push(default)
extern "C" {

TfLiteDelegate* tflite_plugin_create_delegate(const char* const* keys, const char* const* values, size_t count,
                                              void (*report)(const char*)) {
  return create_delegate(report, [&] {
    Settings settings;
    // Python declares `count` as an int, which leaves the upper bits of its register undefined.
    for (int i = 0; i < static_cast<int>(count); ++i) settings.set(get_or_empty(keys[i]), get_or_empty(values[i]));
    settings.options();  // Throws if the settings are inconsistent.
    return settings;
  });
}

void tflite_plugin_destroy_delegate(TfLiteDelegate* delegate) { destroy_delegate(delegate); }

TfLiteGpuDelegateOptionsV2 TfLiteGpuDelegateOptionsV2Default() {
  const Settings defaults;
  return {.is_precision_loss_allowed = defaults.is_precision_loss_allowed,
          .inference_preference = defaults.inference_preference,
          .inference_priority1 = defaults.priorities[0],
          .inference_priority2 = defaults.priorities[1],
          .inference_priority3 = defaults.priorities[2],
          .experimental_flags = defaults.experimental_flags,
          .max_delegated_partitions = defaults.max_delegated_partitions};
}

TfLiteDelegate* TfLiteGpuDelegateV2Create(const TfLiteGpuDelegateOptionsV2* options) {
  return create_delegate(nullptr, [&] {
    if (options == nullptr) return Settings();
    return Settings{
        .is_precision_loss_allowed = options->is_precision_loss_allowed,
        .inference_preference = options->inference_preference,
        .priorities = {options->inference_priority1, options->inference_priority2, options->inference_priority3},
        .experimental_flags = options->experimental_flags,
        .max_delegated_partitions = options->max_delegated_partitions,
        .serialization_dir = get_or_empty(options->serialization_dir),
        .model_token = get_or_empty(options->model_token)};
  });
}

void TfLiteGpuDelegateV2Delete(TfLiteDelegate* delegate) { destroy_delegate(delegate); }

const TfLiteDelegatePlugin* TfLiteGpuDelegatePluginCApi() { return &tflare::delegate::kPlugin; }

const TfLiteStableDelegate TFL_TheStableDelegate = {"1.0.0", "tflare", TFLARE_VERSION, &tflare::delegate::kPlugin};
}
#pragma GCC visibility pop
