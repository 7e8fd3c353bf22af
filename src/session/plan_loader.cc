#include "session/plan_loader.h"

#include <algorithm>
#include <array>
#include <future>
#include <mutex>
#include <optional>

#include "base/archive.h"
#include "base/types.h"
#include "cache/keys.h"
#include "cache/store.h"
#include "compile/copy_kernels.h"
#include "graph/passes/op_selector.h"
#include "session/tied_state.h"
#include "tflite/lowering/lower.h"
#include "tune/tuner.h"

namespace tflare {
namespace {

/// Indexed by Tuning.
constexpr std::array kTuningRounds = {0, 8, 24};

/// The shared memory size that every device supports.
constexpr int kMinSharedBytes = 16 << 10;

CompileOptions get_compile_options(const PlanRequest& request) {
  const Options& options = request.options;
  return {.precision = options.precision,
          .fuse = options.fusion,
          .fp32_ops = options.precision == Precision::kFp16 ? options.fp32_ops : std::vector<std::string>(),
          .diagnoses_overflow = request.diagnoses_overflow};
}

/// A delegate's partition holds only some of the model's ops, so there a selector may match none.
void validate_fp32_ops(const PlanRequest& request) {
  if (request.variables == Variables::kWithCaller) return;
  for (const std::string& selector : request.options.fp32_ops) {
    const auto has_match = [&](const tflite::Subgraph& subgraph) {
      return std::ranges::any_of(std::views::iota(0, static_cast<int>(subgraph.operators.size())), [&](int index) {
        return selects_op(selector, tflite::get_op_label(subgraph.operators[index], index));
      });
    };
    if (selector == kAllOpsSelector || std::ranges::any_of(request.model.view.subgraphs, has_match)) continue;
    fail(
        ErrorKind::kInvalidArgument,
        "option fp32_ops has '{}', which matches no op of the model; expected an index, a range such as 3-5, or a name "
        "such as SOFTMAX",
        selector);
  }
}

struct OrderedGraph {
  Graph graph;
  Interface interface;
};

/// Lowers the subgraph, and sorts its inputs and outputs into Interface order.
OrderedGraph lower_subgraph(const PlanRequest& request) {
  tflite::LoweredSubgraph lowered =
      lower_with_tied_state(request.model, request.subgraph, request.input_shapes, request.options);
  OrderedGraph result{std::move(lowered.graph), {.repeats = lowered.has_host_loop}};
  Graph& graph = result.graph;
  Interface& interface = result.interface;
  const std::vector<TensorId> inputs = graph.inputs;
  const std::vector<TensorId> outputs = graph.outputs;
  const size_t input_count = inputs.size() - lowered.states.size();
  const size_t output_count = request.model.view.subgraphs[request.subgraph].outputs.size();
  graph.inputs.resize(input_count);
  graph.outputs.resize(output_count);
  for (const TensorId output : graph.outputs) interface.output_shapes.push_back(graph[output].shape);

  const auto append_states = [&](bool with_caller) {
    for (size_t i = 0; i < lowered.states.size(); ++i) {
      if ((request.variables == Variables::kWithCaller && lowered.states[i].tensor >= 0) != with_caller) continue;
      graph.inputs.push_back(inputs[input_count + i]);
      graph.outputs.push_back(outputs[output_count + i]);
      interface.states.push_back(lowered.states[i]);
    }
  };
  append_states(true);
  interface.caller_state_count = interface.states.size();
  if (lowered.has_host_loop) graph.outputs.push_back(outputs.back());
  append_states(false);
  return result;
}

Source create_file_source(const std::shared_ptr<const StoredFile>& file) {
  return {file->size(), [file](int64_t offset, std::span<std::byte> to) { return file->read(offset, to); }};
}

Sink create_sink(const std::shared_ptr<Store::TemporaryFile>& temporary_file) {
  return [temporary_file](int64_t offset, std::span<const std::byte> bytes) { temporary_file->write(offset, bytes); };
}

Sink create_sink(std::vector<std::byte>& memory) {
  return [&memory, mutex = std::make_shared<std::mutex>()](int64_t offset, std::span<const std::byte> bytes) {
    const std::lock_guard lock(*mutex);
    memory.resize(std::max(memory.size(), offset + bytes.size()));
    std::ranges::copy(bytes, memory.begin() + offset);
  };
}

class PlanLoader {
 public:
  explicit PlanLoader(const PlanRequest& request) : request_(request), device_(*request.device) {
    validate_fp32_ops(request);
    // A device that cannot save programs, not even an empty list, does not use the cache.
    if (request.options.cache && !device_.save({}).empty()) {
      store_.emplace(request.options.cache_dir, request.options.model_token);
      if (!store_->is_enabled()) store_.reset();
    }
  }
  PlanLoader(const PlanLoader&) = delete;
  PlanLoader& operator=(const PlanLoader&) = delete;
  ~PlanLoader() { report_progress(""); }

  LoadedPlan load() {
    compute_key();
    std::optional<LoadedPlan> loaded;
    try_saved_plans([&](SavedPlan saved, PlanOrigin origin, Tuning tuning) {
      report_progress("loading the saved plan");
      loaded = instantiate(std::move(saved), origin, tuning);
    });
    return loaded ? std::move(*loaded) : compile_new_plan();
  }

  Tuning rebuild(const std::function<void(Plan)>& consume) {
    compute_key();
    Tuning tuning = Tuning::kNone;
    try_saved_plans([&](SavedPlan saved, PlanOrigin, Tuning level) {
      tuning = level;
      choices_ = std::move(saved.choices);
    });
    if (tuning < request_.options.tuning) tuning = compile_new_plan().tuning;
    build_plan_with_retry(0, consume);
    return tuning;
  }

 private:
  void report_progress(const std::string& step) const {
    if (request_.options.check_interrupt && !step.empty()) request_.options.check_interrupt();
    if (request_.options.progress) request_.options.progress(step);
  }

  OrderedGraph& get_lowered() {
    if (lowered_) return *lowered_;
    report_progress("lowering the model");
    return lowered_.emplace(lower_subgraph(request_));
  }

  /// Hashing the file avoids lowering it. Without a file, or with custom ops, only the lowered graph identifies the
  /// content.
  void compute_key() {
    if (!store_ && !request_.keep_saved && request_.model.compiled_plans.empty()) return;
    const auto [precision, fuse, fp32_ops, diagnoses_overflow] = get_compile_options(request_);
    const bool is_keyed_by_file = !request_.model.file.empty() && request_.options.custom_ops.empty();
    const Hash content =
        is_keyed_by_file
            ? hash_values(request_.model.get_file_hash(), request_.subgraph, request_.input_shapes, request_.variables,
                          request_.options.rounding, hash_tied_state(request_.model, request_.subgraph))
            : hash_values(compute_graph_key(get_lowered().graph), hash_interface(get_lowered().interface));
    key_ = hash_values(content, precision, fuse, fp32_ops, diagnoses_overflow, compute_device_key(device_));
  }

  /// Each tuning level has its own key, so that an untuned load in another process never replaces a tuned plan.
  Hash get_key(Tuning tuning) const { return hash_values(key_, tuning); }

  /// Passes each matching saved plan to `use`, highest tuning level first, until a call does not throw.
  void try_saved_plans(const std::function<void(SavedPlan, PlanOrigin, Tuning)>& use) {
    for (const Tuning tuning : {Tuning::kExhaustive, Tuning::kFast, Tuning::kNone}) {
      if (request_.tuning_rounds > 0 || tuning < request_.options.tuning) return;
      const auto try_use = [&](const Source& source, PlanOrigin origin) {
        try {
          use(read_plan(source, get_key(tuning)), origin, tuning);
          return true;
        } catch (const Error&) {
          return false;
        }
      };
      for (const CompiledPlan& plan : request_.model.compiled_plans) {
        if (plan.key == get_key(tuning) && try_use(tflare::make_source(plan.saved), PlanOrigin::kCompiledModel)) return;
      }
      const std::shared_ptr<const StoredFile> file = store_ ? store_->find(get_key(tuning)) : nullptr;
      if (file && try_use(create_file_source(file), PlanOrigin::kCache)) return;
    }
  }

  LoadedPlan compile_new_plan() {
    // Its exception is ignored, because `compile` throws the same one if it needs the compiler.
    const std::future<void> compiler_initialization =
        std::async(std::launch::async, [this] { device_.open_compiler(); });
    const int rounds = request_.tuning_rounds > 0 ? request_.tuning_rounds
                                                  : kTuningRounds.at(static_cast<size_t>(request_.options.tuning));
    const Tuning tuning = rounds == 0 ? Tuning::kNone : rounds < kTuningRounds[2] ? Tuning::kFast : Tuning::kExhaustive;
    LoadedPlan loaded;
    build_plan_with_retry(rounds, [&](Plan plan) {
      const Interface& interface = get_lowered().interface;
      add_copy_kernels(plan, interface, device_.get_target(), device_.maps_host_memory());
      loaded = compile_and_instantiate({interface, std::move(plan), choices_}, tuning);
    });
    return loaded;
  }

  /// Builds a plan and passes it to `consume`. Some devices report only after compilation that a kernel is too large.
  /// The plan is then rebuilt with lower limits for all kernels.
  void build_plan_with_retry(int rounds, const std::function<void(Plan)>& consume) {
    for (Target target = device_.get_target();;
         target.max_shared_bytes = std::min(target.max_shared_bytes, kMinSharedBytes)) {
      Plan plan = make_plan(get_lowered().graph, target, rounds);
      int largest_group_size = 0;
      for (const Kernel& kernel : plan.kernels) largest_group_size = std::max(largest_group_size, kernel.threads);
      try {
        report_progress(format("compiling {} kernels", plan.kernels.size()));
        return consume(std::move(plan));
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kUnsupported || largest_group_size <= target.subgroup_size) throw;
      }
      target.max_threads = static_cast<int>(round_up(largest_group_size / 2, target.subgroup_size));
    }
  }

  LoadedPlan compile_and_instantiate(SavedPlan compiled, Tuning tuning) {
    if (!store_) return instantiate(std::move(compiled), PlanOrigin::kCompiler, tuning);

    // A model whose weights have changed reuses the same kernel binaries.
    code_key_ = compute_code_key(device_, compiled.plan.kernels);
    try {
      if (const auto file = store_->find(code_key_))
        compiled.plan.code = read_plan(create_file_source(file), code_key_).plan.code;
    } catch (const Error&) {
      compiled.plan.code = {};
    }
    return instantiate(std::move(compiled), PlanOrigin::kCompiler, tuning);
  }

  Plan make_plan(Graph graph, const Target& target, int rounds) {
    report_progress("choosing kernels");
    const CompileOptions options = get_compile_options(request_);
    if (rounds == 0 && choices_.empty()) return compile(std::move(graph), target, options);
    const Compilation compilation(std::move(graph), target, options);
    if (rounds == 0) return replay_tuning(compilation, choices_);
    const auto report_round = [&](int number) {
      if (number < rounds) report_progress(format("tuning, round {} of {}", number + 1, rounds));
    };
    report_round(0);
    return tune(compilation, request_.device, rounds, [&](const TuningRound& round) {
      if (request_.report) request_.report(round);
      choices_ = round.best_choices;
      report_round(round.index + 1);
    });
  }

  /// Loads a plan and saves it at the same time: to the cache if it is new, and to memory if `keep_saved`.
  LoadedPlan instantiate(SavedPlan saved, PlanOrigin origin, Tuning tuning) const {
    const bool is_new = origin == PlanOrigin::kCompiler;
    LoadedPlan loaded{.interface = std::move(saved.interface), .origin = origin, .tuning = tuning};
    loaded.key = get_key(tuning);
    loaded.is_stored = !is_new;

    std::vector<PlanWriter> writers;
    std::vector<std::byte> memory;
    const auto temporary_file =
        is_new && store_ ? store_->begin_write(loaded.key, count_constant_bytes(saved.plan)) : nullptr;
    if (temporary_file) writers.emplace_back(saved.plan, create_sink(temporary_file));
    if (request_.keep_saved) writers.emplace_back(saved.plan, create_sink(memory));

    SharedResources sharing = request_.share ? request_.share(loaded.interface) : SharedResources();
    loaded.executable = std::make_unique<Executable>(request_.device, std::move(saved.plan), std::move(sharing));
    const Bytes code =
        (is_new && store_) || request_.keep_saved ? device_.save(loaded.executable->get_programs()) : Bytes();
    if (code.empty()) return loaded;

    if (is_new && store_) store_code(code);
    for (const PlanWriter& writer : writers) {
      writer.finish(loaded.key, loaded.interface, loaded.executable->get_plan(), code, saved.choices);
    }
    if (temporary_file) loaded.is_stored = temporary_file->commit();
    loaded.saved = Bytes::from_vector(std::move(memory));
    return loaded;
  }

  /// Caches the kernel binaries as an otherwise empty plan.
  void store_code(const Bytes& code) const {
    const auto temporary_file = store_ ? store_->begin_write(code_key_, std::ssize(code)) : nullptr;
    if (!temporary_file) return;
    Plan empty_plan;
    PlanWriter(empty_plan, create_sink(temporary_file)).finish(code_key_, {}, empty_plan, code);
    temporary_file->commit();
  }

  const PlanRequest& request_;
  Device& device_;
  /// Empty if the cache is disabled.
  std::optional<Store> store_;
  std::optional<OrderedGraph> lowered_;
  /// The tuned plan's choices, once there is one.
  std::vector<Hash> choices_;
  Hash key_;
  Hash code_key_;
};

}  // namespace

std::string_view get_name(PlanOrigin origin) {
  return origin == PlanOrigin::kCompiler ? "compiler" : origin == PlanOrigin::kCache ? "cache" : "compiled model";
}

LoadedPlan load_plan(const PlanRequest& request) { return PlanLoader(request).load(); }

Tuning rebuild_plan(const PlanRequest& request, const std::function<void(Plan)>& consume) {
  return PlanLoader(request).rebuild(consume);
}

}  // namespace tflare
