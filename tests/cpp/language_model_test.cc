// LanguageModel on a bare .tflite file. test_llm_containers.py covers the container formats.
#include "tflare/language_model.h"

#include <flatbuffers/flatbuffers.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "base/error.h"

namespace tflare {
namespace {

/// Returns a .tflite file with one empty subgraph.
std::string build_empty_model() {
  constexpr flatbuffers::voffset_t kVersionSlot = 0, kSubgraphsSlot = 2;
  flatbuffers::FlatBufferBuilder builder;
  const flatbuffers::Offset<void> subgraph = builder.EndTable(builder.StartTable());
  const auto subgraphs = builder.CreateVector(&subgraph, 1);
  const flatbuffers::uoffset_t root = builder.StartTable();
  builder.AddElement<uint32_t>(flatbuffers::FieldIndexToOffset(kVersionSlot), 3);
  builder.AddOffset(flatbuffers::FieldIndexToOffset(kSubgraphsSlot), subgraphs);
  builder.Finish(flatbuffers::Offset<void>(builder.EndTable(root)), "TFL3");
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

/// The file is deleted before this returns, so only the mapping remains.
LanguageModel load_language_model(const std::string& contents) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  const int descriptor = fileno(file.get());
  EXPECT_EQ(write(descriptor, contents.data(), contents.size()), std::ssize(contents));
  return LanguageModel(format("/proc/self/fd/{}", descriptor));
}

TEST(LanguageModelTest, BareModelIsThePrefillDecodeModel) {
  const std::string contents = build_empty_model();
  const LanguageModel language_model = load_language_model(contents);
  EXPECT_THAT(language_model.sections(),
              testing::ElementsAre(testing::FieldsAre("tflite", "prefill_decode", 0, std::ssize(contents))));
  EXPECT_TRUE(language_model.find_model("prefill_decode").has_value());
  EXPECT_FALSE(language_model.find_model("embedder").has_value());
  EXPECT_FALSE(language_model.find_tokenizer().has_value());
}

TEST(LanguageModelTest, RepeatedLookupsShareTheModel) {
  const LanguageModel language_model = load_language_model(build_empty_model());
  const auto get_data = [&] {
    return language_model.find_model("prefill_decode").transform([](const Model& model) { return model.data(); });
  };
  EXPECT_EQ(get_data(), get_data());
}

TEST(LanguageModelTest, RejectsOtherFiles) {
  for (const char* contents : {"", "PK\3\4 a truncated archive"}) {
    EXPECT_THAT([&] { load_language_model(contents); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("not a language model")));
  }
}

}  // namespace
}  // namespace tflare
