#include "base/types.h"

#include <gtest/gtest.h>

#include <cmath>

namespace tflare {
namespace {

TEST(Types, EveryFp16ValueRoundTrips) {
  for (int bits = 0; bits < 0x10000; ++bits) {
    const float value = half_to_float(static_cast<uint16_t>(bits));
    if (std::isnan(value)) continue;
    EXPECT_EQ(float_to_half(value), bits);
  }
}

}  // namespace
}  // namespace tflare
