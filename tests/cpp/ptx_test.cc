// Checks that ptxas accepts the generated PTX. Only a GPU can check its results.
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "backends/matrix_probe.h"
#include "base/error.h"
#include "codegen/codegen.h"
#include "compile/compile.h"
#include "ir/legalize/legalize.h"
#include "random_network.h"
#include "target/presets.h"

namespace tflare {
namespace {

using enum Architecture;
using enum Precision;

class PtxTest : public testing::TestWithParam<std::tuple<int, bool>> {};

TEST_P(PtxTest, AssemblesWithoutDiagnostics) {
  if (std::system("command -v ptxas >/dev/null") != 0) GTEST_SKIP() << "ptxas is not on the path";
  const auto [arch, opencl] = GetParam();
  Target target = make_nvidia_target(arch);
  if (opencl) target.max_shared_bytes = 48 << 10;
  std::vector<NamedKernel> kernels;
  for (const auto& [architecture, precision] : {std::pair(kSqueezeExcite, kFp16),
                                                {kResidual, kFp16},
                                                {kResidual, kFp32},
                                                {kQuantized, kFp32},
                                                {kLongAttention, kFp16}}) {
    for (const Kernel& kernel : compile(make_random_network(architecture, 1).graph, target, {precision}).kernels)
      kernels.push_back({format("k{}", kernels.size()), legalize(kernel, target)});
  }
  // Each atom of the architecture, whether or not the networks use it.
  for (const MmaAtom* atom : target.mma_atoms)
    kernels.push_back({format("k{}", kernels.size()), legalize(build_mma_probe_kernel(target, *atom), target)});
  const std::string path = format("{}/tflare_{}_{}", testing::TempDir(), arch, opencl);
  std::ofstream(path + ".ptx") << generate_ptx(kernels, {arch, opencl});
  const std::string command =
      format("ptxas -arch sm_{1}{2} -o {0}.cubin {0}.ptx >{0}.log 2>&1", path, arch, arch == 90 ? "a" : "");
  EXPECT_EQ(std::system(command.c_str()), 0);
  // ptxas prints a diagnostic for each `wgmma` that it had to serialize.
  std::stringstream diagnostics;
  diagnostics << std::ifstream(path + ".log").rdbuf();
  EXPECT_EQ(diagnostics.str(), "");
  for (const char* extension : {".ptx", ".cubin", ".log"}) std::remove((path + extension).c_str());
}

INSTANTIATE_TEST_SUITE_P(Cuda, PtxTest,
                         testing::Combine(testing::Values(75, 80, 86, 87, 89, 90, 120), testing::Values(false)));
INSTANTIATE_TEST_SUITE_P(OpenCl, PtxTest, testing::Combine(testing::Values(75, 89), testing::Values(true)));

}  // namespace
}  // namespace tflare
