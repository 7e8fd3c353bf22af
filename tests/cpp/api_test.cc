// The public API, as an application uses it.
#include <gmock/gmock.h>

#include "session/settings.h"
#include "small_model.h"
#include "tflare/tflare.h"

namespace tflare {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Property;

Runner make_emulator_runner(const Model& model = make_small_model()) { return {model, {.backend = "emulator"}}; }

auto throws_error(ErrorKind kind, const std::string& cause) {
  return testing::Throws<Error>(AllOf(Property(&Error::kind, kind), Property(&Error::what, HasSubstr(cause))));
}

TEST(ApiTest, CallerMemoryAndRunnerMemoryGiveEqualOutputs) {
  Runner runner = make_emulator_runner();
  const Arrays inputs = make_small_inputs();
  Arrays outputs = {std::vector<float>(runner.output("features").elements<float>().size()), inputs[0]};
  const void* input_pointers[] = {inputs[0].data(), inputs[1].data()};
  void* output_pointers[] = {outputs[0].data(), outputs[1].data()};
  runner.run(input_pointers, output_pointers);
  EXPECT_EQ(outputs[1][7], inputs[0][7] + inputs[1][7]);
  EXPECT_EQ(outputs, run_on_host_memory(runner, inputs));
}

TEST(ApiTest, ResizeGivesNewTensorsAndOldOnesOutliveTheRunner) {
  std::optional<Runner> runner = make_emulator_runner();
  const Tensor first = runner->output("sum");
  for (const size_t i : {0, 1}) runner->resize(i, {2, 1, 3, 4});
  EXPECT_EQ(runner->output(0).shape(), (Shape{2, 1, 3, 3}));
  run_on_host_memory(*runner, {std::vector(24, 1.0F), std::vector(24, 2.0F)});
  const Tensor second = runner->output("sum");

  for (const size_t i : {0, 1}) runner->resize(i, first.shape());
  EXPECT_EQ(runner->output("sum").bytes().data(), first.bytes().data());
  runner.reset();
  EXPECT_THAT(second.elements<float>(), AllOf(testing::SizeIs(24), testing::Each(3.0F)));
}

TEST(SettingsTest, SustainedSpeedEnablesTuningUnlessOverridden) {
  Settings settings;
  EXPECT_EQ(settings.options().tuning, Tuning::kNone);
  settings.set("inference_preference", "SUSTAINED_SPEED");
  EXPECT_EQ(settings.options().tuning, Tuning::kFast);
  settings.set("tuning", "none");
  EXPECT_EQ(settings.options().tuning, Tuning::kNone);
}

TEST(ApiTest, MisuseNamesItsCause) {
  using enum ErrorKind;
  Runner runner = make_emulator_runner();
  const void* input_pointers[] = {nullptr, nullptr};
  EXPECT_THAT([] { Model("missing.tflite"); }, throws_error(kInvalidModel, "missing.tflite"));
  EXPECT_THAT([] { Runner(make_small_model(), {.backend = "metal"}); }, throws_error(kInvalidArgument, "metal"));
  EXPECT_THAT([&] { runner.input(2); }, throws_error(kInvalidArgument, "input index 2 is out of range"));
  EXPECT_THAT([&] { runner.output("total"); }, throws_error(kInvalidArgument, "expected one of features, sum"));
  EXPECT_THAT([&] { runner.input("x").elements<int32_t>(); }, throws_error(kInvalidArgument, "float32, not int32"));
  EXPECT_THAT([&] { runner.resize(0, {-1}); }, throws_error(kInvalidArgument, "negative"));
  EXPECT_THAT([&] { runner.signature("serve"); }, throws_error(kInvalidArgument, "no signature 'serve'"));
  EXPECT_THAT([&] { runner.run({}, {}); }, throws_error(kInvalidArgument, "got 0 inputs"));
  EXPECT_THAT([&] { runner.run(input_pointers, {}); }, throws_error(kInvalidArgument, "'x' is a null pointer"));
}

}  // namespace
}  // namespace tflare
