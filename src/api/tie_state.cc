#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "expr/evaluate.h"
#include "session/model_data.h"

namespace tflare {
namespace {

bool has_tensor(const std::vector<TensorSpec>& specs, const std::string& name) {
  return !name.empty() &&
         std::ranges::any_of(specs, [&](const TensorSpec& spec) { return spec.name == name || spec.alias == name; });
}

State create_state(const StateTie& tie, const TensorSpec& input, const TensorSpec& output) {
  if (input.type != output.type || input.scale != output.scale || input.zero_point != output.zero_point) {
    fail(ErrorKind::kInvalidArgument,
         "output '{}' is {} with scale {} and zero point {}, but input '{}' is {} with {} and {}", tie.output,
         get_name(output.type), output.scale, output.zero_point, tie.input, get_name(input.type), input.scale,
         input.zero_point);
  }
  State state{.key = format("tied input '{}'", tie.input), .type = {input.type, input.shape}, .initial = {}};
  if (input.zero_point != 0) {
    std::vector<std::byte> zeros(get_byte_size(input.type, input.shape));
    for (int64_t i = 0; i < count_elements(input.shape); ++i)
      store_element(input.type, zeros.data(), i, input.zero_point);
    state.initial = Bytes::from_vector(std::move(zeros));
  }
  return state;
}

/// Removes the entries at `positions` from `visible`, and moves them to the end of `all`.
void move_to_end(const std::vector<size_t>& positions, std::vector<int>& visible, std::vector<int>& all) {
  const std::vector<int> original = std::exchange(visible, {});
  for (size_t i = 0; i < original.size(); ++i) {
    if (!std::ranges::contains(positions, i)) visible.push_back(original[i]);
  }
  all = visible;
  for (const size_t position : positions) all.push_back(original[position]);
}

/// Applies the ties whose tensors the signature has, and adds their indices to `applied`.
void tie_signature(const Model& model, const std::string& key, const std::vector<StateTie>& ties, Model::Data& tied,
                   std::set<size_t>& applied) {
  const std::vector<TensorSpec> inputs = model.inputs(key);
  const std::vector<TensorSpec> outputs = model.outputs(key);
  const int subgraph = model.data()->get_subgraph(key);
  std::vector<size_t> input_positions;
  std::vector<size_t> output_positions;
  for (size_t i = 0; i < ties.size(); ++i) {
    if (!has_tensor(inputs, ties[i].input) && !has_tensor(outputs, ties[i].output)) continue;
    const size_t input = find_tensor(inputs, ties[i].input, "input");
    if (std::ranges::contains(input_positions, input))
      fail(ErrorKind::kInvalidArgument, "input '{}' is tied twice", ties[i].input);
    input_positions.push_back(input);
    output_positions.push_back(find_tensor(outputs, ties[i].output, "output"));
    tied.tied_states[subgraph].push_back(create_state(ties[i], inputs[input], outputs[output_positions.back()]));
    applied.insert(i);
  }
  tflite::Subgraph& visible = tied.view.subgraphs[subgraph];
  tflite::Subgraph& untied = tied.untied_view.value().subgraphs[subgraph];
  move_to_end(input_positions, visible.inputs, untied.inputs);
  move_to_end(output_positions, visible.outputs, untied.outputs);
}

}  // namespace

Model Model::tie_state(const std::vector<StateTie>& ties) const {
  if (data_->untied_view)
    fail(ErrorKind::kInvalidArgument, "the model already has tied state; pass all ties in one call");
  const auto tied = std::make_shared<Data>();
  tied->file = data_->file;
  tied->view = data_->view;
  tied->untied_view = data_->view;
  tied->precision = data_->precision;
  tied->stored_options = data_->stored_options;

  std::vector<std::string> keys = signatures();
  keys.emplace_back();
  std::set<int> visited_subgraphs;
  std::set<size_t> applied;
  for (const std::string& key : keys) {
    if (visited_subgraphs.insert(data_->get_subgraph(key)).second) tie_signature(*this, key, ties, *tied, applied);
  }
  for (size_t i = 0; i < ties.size(); ++i) {
    if (!applied.contains(i))
      fail(ErrorKind::kInvalidArgument, "no signature has the input '{}' or the output '{}'", ties[i].input,
           ties[i].output);
  }
  for (tflite::Signature& signature : tied->view.signatures) {
    const tflite::Subgraph& subgraph = tied->view.subgraphs[signature.subgraph];
    std::erase_if(signature.inputs,
                  [&](const auto& named) { return !std::ranges::contains(subgraph.inputs, named.tensor); });
    std::erase_if(signature.outputs,
                  [&](const auto& named) { return !std::ranges::contains(subgraph.outputs, named.tensor); });
  }
  return Model(tied);
}

}  // namespace tflare
