// A model for the tests of the public API.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/types.h"
#include "session/model_data.h"
#include "tflare/runner.h"

namespace tflare {

inline std::vector<float> make_sine_wave(size_t count, float step) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = std::sin(step * static_cast<float>(i + 1));
  return values;
}

/// Two convolutions of x give `features`, whose 7,140 bytes are not a multiple of the vector size; and `sum` is x + y.
inline Model make_small_model() {
  const auto make_weights = [](const Shape& shape) {
    return tflite::Tensor{.shape = shape, .data = Bytes::from_vector(make_sine_wave(count_elements(shape), 0.7F))};
  };
  const Shape image_shape = {1, 35, 17, 4};
  const tflite::Conv2DOptions window = {.stride_w = 1, .stride_h = 1};
  auto data = std::make_shared<Model::Data>();
  data->view.subgraphs = {{
      .tensors = {{.name = "x", .shape = image_shape},
                  {.name = "y", .shape = image_shape},
                  make_weights({16, 3, 3, 4}),
                  make_weights({3, 1, 1, 16}),
                  {.shape = {1, 35, 17, 16}},
                  {.name = "features", .shape = {1, 35, 17, 3}},
                  {.name = "sum", .shape = image_shape}},
      .inputs = {0, 1},
      .outputs = {5, 6},
      .operators = {{.code = tflite::Builtin::CONV_2D, .inputs = {0, 2, -1}, .outputs = {4}, .options = window},
                    {.code = tflite::Builtin::CONV_2D, .inputs = {4, 3, -1}, .outputs = {5}, .options = window},
                    {.code = tflite::Builtin::ADD, .inputs = {0, 1}, .outputs = {6}}},
  }};
  return Model(data);
}

using Arrays = std::vector<std::vector<float>>;

inline Arrays make_small_inputs(float step = 0.3F) {
  return {make_sine_wave(size_t{35} * 17 * 4, step), make_sine_wave(size_t{35} * 17 * 4, 1.1F)};
}

inline Arrays run_on_host_memory(Runner& runner, const Arrays& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) std::ranges::copy(inputs[i], runner.input(i).elements<float>().begin());
  runner.run();
  Arrays outputs;
  for (const Tensor& output : runner.outputs())
    outputs.emplace_back(output.elements<float>().begin(), output.elements<float>().end());
  return outputs;
}

}  // namespace tflare
