#include "cli/formats/settings_file.h"

#include <flatbuffers/idl.h>

#include "cli/formats/text_file.h"
#include "cli/subcommand.h"

namespace tflare::cli {
namespace {

/// The settings of other delegates are read as FlexBuffers, which take any content.
constexpr const char* kSchema = R"(
enum Delegate : int { NONE, NNAPI, GPU, HEXAGON, XNNPACK, EDGETPU, EDGETPU_CORAL, CORE_ML, ARMNN, MTK_NEURON }
enum Backend : int { UNSET, OPENCL, OPENGL }
enum Priority : int {
  GPU_PRIORITY_AUTO, GPU_PRIORITY_MAX_PRECISION, GPU_PRIORITY_MIN_LATENCY, GPU_PRIORITY_MIN_MEMORY_USAGE
}
enum Preference : int { GPU_INFERENCE_PREFERENCE_FAST_SINGLE_ANSWER, GPU_INFERENCE_PREFERENCE_SUSTAINED_SPEED }
table Gpu {
  is_precision_loss_allowed: bool;
  enable_quantized_inference: bool = true;
  force_backend: Backend;
  inference_priority1: Priority;
  inference_priority2: Priority;
  inference_priority3: Priority;
  inference_preference: Preference;
  cache_directory: string;
  model_token: string;
}
table Caching { cache_dir: string; model_token: string; }
table Settings {
  delegate: Delegate;
  nnapi_settings: [ubyte] (flexbuffer);
  gpu_settings: Gpu;
  hexagon_settings: [ubyte] (flexbuffer);
  xnnpack_settings: [ubyte] (flexbuffer);
  coreml_settings: [ubyte] (flexbuffer);
  cpu_settings: [ubyte] (flexbuffer);
  max_delegated_partitions: int;
  edgetpu_settings: [ubyte] (flexbuffer);
  coral_settings: [ubyte] (flexbuffer);
  fallback_settings: [ubyte] (flexbuffer);
  disable_default_delegates: bool;
  stable_delegate_loader_settings: [ubyte] (flexbuffer);
  google_edgetpu_settings: [ubyte] (flexbuffer);
  compilation_caching_settings: Caching;
  armnn_settings: [ubyte] (flexbuffer);
  mtk_neuron_settings: [ubyte] (flexbuffer);
}
root_type Settings;
)";

}  // namespace

Settings read_settings_file(const std::string& path) {
  const std::string text = read_text_file(path);
  flatbuffers::Parser parser;
  TFLARE_CHECK(parser.Parse(kSchema));
  if (!parser.ParseJson(text.c_str())) reject("{}: {}", path, parser.error_);
  const std::span buffer(parser.builder_.GetBufferPointer(), parser.builder_.GetSize());
  return read_settings(
      tflite::FlatTable::get_root(Bytes::from_vector(std::vector(buffer.begin(), buffer.end())), path));
}

}  // namespace tflare::cli
