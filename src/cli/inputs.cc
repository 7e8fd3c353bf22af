#include "cli/inputs.h"

#include <algorithm>
#include <random>

#include "base/files.h"
#include "base/types.h"
#include "cli/formats/elements.h"
#include "cli/formats/metadata.h"
#include "cli/formats/npy.h"
#include "graph/graph.h"
#include "session/dynamic_dimensions.h"
#include "session/model_data.h"

namespace tflare::cli {
namespace {

Tensor make_random_tensor(const TensorSpec& spec, std::mt19937& random) {
  // Integers of 32 bits or more are usually indices, and small indices are valid in most tables.
  constexpr int64_t kMaxIndex = 8;
  Tensor tensor(spec);
  const int64_t count = count_elements(spec.shape);
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = static_cast<int64_t>(random());
    if (is_float(spec.type)) {
      store_float(tensor, i, static_cast<double>(bits % 1024 + 1) / 1024);
    } else if (spec.type == DataType::kBool) {
      store_integer(tensor, i, 1);
    } else if (get_bit_width(spec.type) >= 32) {
      store_integer(tensor, i, bits % kMaxIndex + 1);
    } else {
      const auto [min, max] = get_integer_range(spec.type);
      const int64_t value = min + bits % (max - min);
      store_integer(tensor, i, value >= 0 ? value + 1 : value);
    }
  }
  return tensor;
}

// In this file, `dynamic_shape` has -1 for each dimension that takes its extent from the file.

bool matches_shape(const Shape& shape, const Shape& dynamic_shape) {
  return std::ranges::equal(shape, dynamic_shape,
                            [](int64_t extent, int64_t expected) { return expected < 0 || extent == expected; });
}

Tensor load_array(const Bytes& file, const TensorSpec& input_spec, const Shape& dynamic_shape) {
  Tensor array = read_npy(file, input_spec);
  if (matches_shape(array.shape(), dynamic_shape)) return array;
  TensorSpec spec = array.spec();
  spec.shape.insert(spec.shape.begin(), 1);
  if (!matches_shape(spec.shape, dynamic_shape)) {
    reject("it has the shape {}, but input '{}' takes {}", to_string(array.shape()), spec.name,
           to_string(dynamic_shape));
  }
  Tensor batched(spec);
  std::ranges::copy(array.bytes(), batched.bytes().begin());
  return batched;
}

AudioWindows load_audio(const Bytes& file, const TensorSpec& spec, const Shape& dynamic_shape,
                        const TensorMetadata& metadata, int64_t requested_rate) {
  Audio audio = read_wav(file);
  if (metadata.audio_channel_count > 1) {
    reject("input '{}' takes {} audio channels, but WAV files are mixed to one; pass a .npy array", spec.name,
           metadata.audio_channel_count);
  }
  const int64_t file_rate = audio.sample_rate;
  const int64_t model_rate = requested_rate != 0 ? requested_rate : metadata.sample_rate;
  AudioWindows windows(resample_audio(std::move(audio), model_rate != 0 ? model_rate : file_rate), spec, dynamic_shape);
  if (model_rate == 0)
    print_note("the model states no sample rate, so the audio stays at {} Hz; --sample-rate resamples it", file_rate);
  return windows;
}

Tensor load_image(const Bytes& file, const TensorSpec& spec, const Shape& dynamic_shape, const TensorMetadata& metadata,
                  const Normalization& requested) {
  const std::optional<ImageLayout> layout = find_image_layout(spec.shape, dynamic_shape);
  if (!layout)
    reject("it is an image, but input '{}' takes {}, which is not one grey or RGB image", spec.name, describe(spec));
  const ResizedImage image = read_image(file, spec.shape, dynamic_shape, *layout);
  const Normalization normalization = choose_normalization(requested, metadata, spec, layout->channel_count);
  if (image.shape != spec.shape) {
    print_note("input '{}' takes an image of any size, so its shape is {}; --shape sets another", spec.name,
               to_string(image.shape));
  }
  return normalize_image(image, *layout, normalization, spec);
}

}  // namespace

std::vector<Tensor> InputSequence::get_window(int64_t index) const {
  std::vector<Tensor> tensors;
  for (const auto& source : sources) {
    const auto* audio = std::get_if<AudioWindows>(&source);
    tensors.push_back(audio != nullptr ? audio->get_window(index) : std::get<Tensor>(source));
  }
  return tensors;
}

void InputFlags::declare(std::vector<Flag>& flags) {
  flags.insert(
      flags.end(),
      {{"--input", &files, "[NAME=]FILE: a .npy array, an image or WAV audio, in order or by name", Flag::kRead},
       {"--mean", &normalization.mean, "Subtracted from pixels of 0 to 255; one value, or R,G,B"},
       {"--std", &normalization.deviation, "The divisor of pixels after --mean; one value, or R,G,B"},
       {"--sample-rate", &sample_rate, "The model's sample rate in Hz, to which audio is resampled"}});
}

InputSequence InputFlags::load_sequence(const Model& model, const ModelFlags& model_flags, Missing missing) const {
  const std::vector<TensorSpec> specs = model_flags.get_input_specs(model);
  const std::vector<std::string> paths = assign_to_inputs(files, specs, "--input");
  const tflite::Subgraph& subgraph = model.data()->view.subgraphs[model_flags.get_subgraph()];
  std::mt19937 random;
  if (files.empty() && missing == Missing::kRandom) model_flags.report_dynamic_dimensions();

  InputSequence sequence;
  bool has_image = false;
  for (size_t i = 0; i < specs.size(); ++i) {
    const TensorSpec& spec = specs[i];
    if (get_byte_size(spec.type, spec.shape) > kMaxTensorBytes)
      reject("input '{}' is too large: {}", spec.name, describe(spec));
    if (paths[i].empty()) {
      if (missing == Missing::kReject)
        reject("no --input is given for '{}', which takes {}", spec.name, describe(spec));
      sequence.sources.emplace_back(make_random_tensor(spec, random));
      continue;
    }
    const Bytes file = read_file(paths[i], ErrorKind::kInvalidArgument);
    const tflite::Tensor& declared = subgraph.tensors[subgraph.inputs[i]];
    const bool is_dynamic = spec.shape == declared.shape && declared.shape_signature.size() == spec.shape.size();
    const Shape dynamic_shape = is_dynamic ? resolve_dynamic_dimensions(declared, -1, 0) : spec.shape;
    const auto read_metadata = [&] { return read_input_metadata(model, model_flags.signature, i); };
    try {
      if (is_npy_file(file)) {
        sequence.sources.emplace_back(load_array(file, spec, is_dynamic ? declared.shape_signature : spec.shape));
      } else if (is_wav_file(file)) {
        AudioWindows audio = load_audio(file, spec, dynamic_shape, read_metadata(), sample_rate);
        if (audio.window_count() >= sequence.window_count) {
          sequence.window_count = audio.window_count();
          sequence.window_seconds = audio.window_seconds();
        }
        sequence.sources.emplace_back(std::move(audio));
      } else if (is_image_file(file)) {
        sequence.sources.emplace_back(load_image(file, spec, dynamic_shape, read_metadata(), normalization));
        has_image = true;
      } else {
        reject("it is not a .npy array, WAV audio, or a JPEG, PNG or BMP image");
      }
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", paths[i], error.what());
    }
  }
  if (!has_image && !(normalization.mean.empty() && normalization.deviation.empty()))
    print_note("--mean and --std have no effect, as no input is an image");
  if (sample_rate != 0 && sequence.window_seconds == 0)
    reject("--sample-rate is {}, but no input is WAV audio", sample_rate);
  return sequence;
}

std::vector<Tensor> InputFlags::load(const Model& model, const ModelFlags& model_flags, Missing missing) const {
  const InputSequence sequence = load_sequence(model, model_flags, missing);
  if (sequence.window_count > 1)
    print_note("using the first of the audio's {} windows; `tflare run` runs them all", sequence.window_count);
  return sequence.get_window(0);
}

void InputFlags::run_with_valid_indices(Runner& runner, const std::vector<Tensor>& inputs) const {
  std::vector<TensorSpec> specs;
  for (const Tensor& input : inputs) specs.push_back(input.spec());
  const std::vector<std::string> paths = assign_to_inputs(files, specs, "--input");
  for (const int64_t fallback_index : {1, 0}) {
    try {
      return runner.run();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kInvalidArgument) throw;
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!paths[i].empty() || is_float(specs[i].type) || specs[i].scale != 0) continue;
      for (int64_t element = 0; element < count_elements(specs[i].shape); ++element)
        store_integer(inputs[i], element, fallback_index);
      std::ranges::copy(inputs[i].bytes(), runner.input(i).bytes().begin());
    }
  }
  runner.run();
}

Bytes InputFlags::read_first_image(const Model& model, const ModelFlags& model_flags) const {
  for (const std::string& path : assign_to_inputs(files, model_flags.get_input_specs(model), "--input")) {
    if (Bytes file = read_file(path, ErrorKind::kInvalidArgument); is_image_file(file)) return file;
  }
  reject("--draw needs an image among the --input files");
}

}  // namespace tflare::cli
