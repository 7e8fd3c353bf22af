// The C++ API for the Python package, which adds the checks, the locking and the NumPy types.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "base/types.h"
#include "gil.h"
#include "session/model_data.h"
#include "session/signature_order.h"
#include "session/stored_options.h"
#include "tflare/generator.h"
#include "tflare/gpu_run.h"
#include "tflare/runner.h"

namespace tflare {
namespace {

namespace nb = nanobind;
using WithoutGil = nb::call_guard<EngineCall>;

/// A model's names need not be UTF-8.
nb::str decode_utf8(std::string_view bytes) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

/// Owns buffer-protocol views of Python objects.
class BufferViews {
 public:
  BufferViews() = default;
  BufferViews(const BufferViews&) = delete;
  BufferViews& operator=(const BufferViews&) = delete;
  ~BufferViews() {
    for (Py_buffer& view : views_) PyBuffer_Release(&view);
  }

  std::span<std::byte> acquire(nb::handle object, int flags) {
    Py_buffer view;
    if (PyObject_GetBuffer(object.ptr(), &view, flags) != 0) throw nb::python_error();
    views_.push_back(view);
    return {static_cast<std::byte*>(view.buf), static_cast<size_t>(view.len)};
  }

  /// Returns the addresses of `objects`, each of which must have the size of its tensor.
  std::vector<void*> acquire(const nb::list& objects, const std::vector<Tensor>& tensors, int flags) {
    TFLARE_CHECK(objects.size() == tensors.size());
    std::vector<void*> pointers;
    for (const Tensor& tensor : tensors) {
      const std::span<std::byte> bytes = acquire(objects[pointers.size()], flags);
      TFLARE_CHECK(bytes.size() == tensor.bytes().size());
      pointers.push_back(bytes.data());
    }
    return pointers;
  }

 private:
  std::vector<Py_buffer> views_;
};

const tflite::Subgraph& get_subgraph(const Model& model, size_t index) {
  return model.data()->view.subgraphs.at(index);
}

nb::dict describe_sparsity(const tflite::Sparsity& sparsity) {
  nb::list levels;
  for (const tflite::Sparsity::Level& level : sparsity.levels) {
    levels.append(nb::make_tuple(level.dense, level.dense_size, level.segments, level.indices));
  }
  nb::dict result;
  result["traversal_order"] = sparsity.traversal_order;
  result["block_map"] = sparsity.block_map;
  result["levels"] = levels;
  return result;
}

nb::dict describe_tensor(const Model& model, size_t subgraph, size_t index) {
  const tflite::Tensor& tensor = get_subgraph(model, subgraph).tensors.at(index);
  const tflite::Quantization& quantization = tensor.quantization;
  nb::dict result;
  result["name"] = decode_utf8(tensor.name);
  result["type"] = tflite::get_name(tensor.type);
  result["shape"] = tensor.shape;
  result["shape_signature"] = tensor.shape_signature;
  result["scales"] = quantization.scales;
  result["zero_points"] = quantization.zero_points;
  result["axis"] = quantization.axis;
  result["block_size"] = quantization.blocks ? quantization.blocks->size : 0;
  result["sparsity"] = tensor.sparsity ? describe_sparsity(*tensor.sparsity) : nb::dict();
  return result;
}

nb::dict describe_signatures(const Model& model) {
  const auto map_names_to_tensors = [](const std::vector<tflite::Signature::NamedTensor>& ports) {
    nb::dict tensors;
    for (const tflite::Signature::NamedTensor& port : ports) tensors[decode_utf8(port.name)] = port.tensor;
    return tensors;
  };
  nb::dict result;
  for (const tflite::Signature& signature : model.data()->view.signatures) {
    result[decode_utf8(signature.key)] = nb::make_tuple(signature.subgraph, map_names_to_tensors(signature.inputs),
                                                        map_names_to_tensors(signature.outputs));
  }
  return result;
}

/// Returns (bytes, type name, shape) for each tensor. The byte array keeps the tensor's memory alive.
nb::list create_views(const std::vector<Tensor>& tensors) {
  nb::list result;
  for (const Tensor& tensor : tensors) {
    const nb::capsule owner(new Tensor(tensor), [](void* owned) noexcept { delete static_cast<Tensor*>(owned); });
    const nb::ndarray<nb::numpy, uint8_t> bytes(tensor.bytes().data(), {tensor.bytes().size()}, owner);
    result.append(nb::make_tuple(bytes, std::string(get_name(tensor.type())), tensor.shape()));
  }
  return result;
}

Options parse_options(Settings settings, const std::map<std::string, std::string>& values) {
  for (const auto& [key, value] : values) settings.set(key, value);
  Options options = settings.options();
  options.check_interrupt = check_python_interrupt;
  return options;
}

Runner create_runner(const Model& model, const std::map<std::string, std::string>& options) {
  return Runner(model, parse_options(get_default_settings(*model.data()), options));
}

nb::tuple describe_device(const DeviceInfo& device) {
  return nb::make_tuple(device.backend, device.index, decode_utf8(device.name), device.is_gpu);
}

nb::dict describe_metadata(const LlmMetadata& metadata) {
  const auto describe_tokens = [](const TokenSequence& tokens) -> nb::object {
    return tokens.ids.empty() ? decode_utf8(tokens.text) : nb::cast(tokens.ids);
  };
  nb::list stop_tokens;
  for (const TokenSequence& tokens : metadata.stop_tokens) stop_tokens.append(describe_tokens(tokens));
  nb::dict sampling;
  sampling["temperature"] = metadata.sampling.temperature;
  sampling["top_k"] = metadata.sampling.top_k;
  sampling["top_p"] = metadata.sampling.top_p;
  sampling["seed"] = metadata.sampling.seed;
  nb::dict affixes;
  for (const auto& [role, affix] : {std::pair("user", &metadata.user_affixes),
                                    {"model", &metadata.model_affixes},
                                    {"system", &metadata.system_affixes}})
    affixes[role] = nb::make_tuple(decode_utf8(affix->prefix), decode_utf8(affix->suffix));
  nb::dict result;
  result["start_token"] = describe_tokens(metadata.start_token);
  result["stop_tokens"] = stop_tokens;
  result["sampling"] = sampling;
  result["chat_template"] = decode_utf8(metadata.chat_template);
  result["affixes"] = affixes;
  return result;
}

nb::object find_tokenizer(const Generator& generator) {
  const std::optional<TokenizerFile> file = generator.model().find_tokenizer();
  if (!file) return nb::none();
  return nb::make_tuple(file->format == TokenizerFile::Format::kSentencePiece ? "sentencepiece" : "tokenizer_json",
                        nb::bytes(file->contents.data(), file->contents.size()));
}

nb::object compute_logits(Generator& generator) {
  const std::span<const float> logits = [&] {
    const EngineCall call;
    return generator.compute_logits();
  }();
  return nb::cast(nb::ndarray<nb::numpy, const float>(logits.data(), {logits.size()}), nb::rv_policy::copy);
}

void run_on_buffers(Runner& runner, const nb::list& inputs, const nb::list& outputs) {
  BufferViews buffers;
  const std::vector<void*> input_pointers = buffers.acquire(inputs, runner.inputs(), PyBUF_SIMPLE);
  const std::vector<void*> output_pointers = buffers.acquire(outputs, runner.outputs(), PyBUF_WRITABLE);
  const EngineCall call;
  runner.run(input_pointers, output_pointers);
}

using CudaArray = nb::ndarray<nb::ro, nb::device::cuda, nb::c_contig>;

/// Takes DLPack capsules.
void run_on_cuda_arrays(Runner& runner, const std::vector<CudaArray>& inputs, const std::vector<CudaArray>& outputs) {
  const auto get_ranges = [](const std::vector<CudaArray>& arrays) {
    std::vector<GpuMemory> ranges;
    for (const CudaArray& array : arrays) {
      ranges.push_back(GpuMemory::cuda(array.data(), static_cast<int64_t>(array.nbytes())));
    }
    return ranges;
  };
  const EngineCall call;
  run_on_gpu_memory(runner, get_ranges(inputs), get_ranges(outputs));
}

void translate_exception(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const bool is_value_error = error.kind() == ErrorKind::kInvalidModel || error.kind() == ErrorKind::kInvalidArgument;
    PyErr_SetObject(is_value_error ? PyExc_ValueError : PyExc_RuntimeError, decode_utf8(error.what()).ptr());
  }
}

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static("from_path",
                  [](const nb::bytes& path) {
                    const std::string copy(path.c_str(), path.size());
                    const GilRelease gil_release;
                    return Model(copy);
                  })
      .def_static("from_contents",
                  [](nb::handle contents) { return Model(BufferViews().acquire(contents, PyBUF_SIMPLE)); })
      .def("tie_state",
           [](const Model& model, const std::vector<std::pair<std::string, std::string>>& pairs) {
             std::vector<StateTie> ties;
             ties.reserve(pairs.size());
             for (const auto& [output, input] : pairs) ties.push_back({output, input});
             return model.tie_state(ties);
           })
      .def("get_subgraph_count", [](const Model& model) { return model.data()->view.subgraphs.size(); })
      .def("get_tensor_count",
           [](const Model& model, size_t subgraph) { return get_subgraph(model, subgraph).tensors.size(); })
      .def("get_input_indices",
           [](const Model& model, size_t subgraph) { return get_subgraph(model, subgraph).inputs; })
      .def("get_output_indices",
           [](const Model& model, size_t subgraph) { return get_subgraph(model, subgraph).outputs; })
      .def("get_tensor", describe_tensor)
      .def("get_constant_data",
           [](const Model& model, size_t subgraph, size_t index) {
             const Bytes& data = get_subgraph(model, subgraph).tensors.at(index).data;
             return nb::bytes(data.data(), data.size());
           })
      .def("get_signatures", describe_signatures);
  module.def("sort_numbered_inputs", [](const std::vector<std::string>& names) { return sort_numbered_inputs(names); });
  module.def("sort_numbered_outputs",
             [](const std::vector<std::string>& names) { return sort_numbered_outputs(names); });
}

void bind_runner(nb::module_& module) {
  module.def("create_runner", create_runner, WithoutGil());
  nb::class_<Runner>(module, "Runner")
      .def("open_signature", &Runner::signature)
      .def("get_device", [](const Runner& runner) { return describe_device(runner.device()); })
      .def("resize", &Runner::resize)
      .def("prepare", &Runner::prepare, WithoutGil())
      .def("get_inputs", [](Runner& runner) { return create_views(runner.inputs()); })
      .def("get_outputs", [](Runner& runner) { return create_views(runner.outputs()); })
      .def("run", nb::overload_cast<>(&Runner::run), WithoutGil())
      .def("run_on_buffers", run_on_buffers)
      .def("run_on_cuda_arrays", run_on_cuda_arrays, nb::arg().noconvert(), nb::arg().noconvert())
      .def("reset", &Runner::reset)
      .def("reset_variable_tensors", &Runner::reset_variable_tensors);
}

void bind_generator(nb::module_& module) {
  nb::class_<Generator>(module, "Generator")
      .def("__init__",
           [](Generator* generator, const nb::bytes& path, const std::map<std::string, std::string>& options) {
             const std::string copy(path.c_str(), path.size());
             const EngineCall call;
             new (generator) Generator(LanguageModel(copy), parse_options({}, options));
           })
      .def_prop_ro("metadata",
                   [](const Generator& generator) { return describe_metadata(generator.model().metadata()); })
      .def_prop_ro("device", [](const Generator& generator) { return describe_device(generator.device()); })
      .def_prop_ro("context_length", &Generator::context_length)
      .def_prop_ro("tokens",
                   [](const Generator& generator) { return std::vector(std::from_range, generator.tokens()); })
      .def("find_tokenizer", find_tokenizer)
      .def("set_tokens", [](Generator& generator, const std::vector<int32_t>& ids) { generator.set_tokens(ids); })
      .def("set_sampling", [](Generator& generator, float temperature, int top_k, float top_p,
                              uint64_t seed) { generator.set_sampling({temperature, top_k, top_p, seed}); })
      .def("generate_token", &Generator::generate_token, WithoutGil())
      .def("compute_logits", compute_logits);
}

}  // namespace
}  // namespace tflare

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  // Daemon threads may still hold Runners at exit.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(tflare::translate_exception);
  tflare::install_exit_barrier();
  module.attr("__version__") = TFLARE_VERSION;
  tflare::bind_model(module);
  tflare::bind_runner(module);
  tflare::bind_generator(module);
}
