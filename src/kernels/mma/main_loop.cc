#include "kernels/mma/main_loop.h"

namespace tflare {

void emit_main_loop(MmaTile& accumulator, const Pipeline& pipeline, const Pipeline::LoadTile& load,
                    const MultiplyStep& multiply) {
  const int64_t step_count = accumulator.get_config().steps_per_iteration;
  // `wgmma` is asynchronous, so it is issued before the copies, and overlaps their address arithmetic.
  const int64_t steps_before_load = accumulator.get_config().uses_wgmma ? step_count : 0;
  accumulator.loop(pipeline.get_config().k_tile_count, [&](const Expr& k_tile) {
    const Expr stage = pipeline.wait(k_tile);
    for (int64_t step = 0; step < steps_before_load; ++step) multiply(k_tile, stage, step);
    pipeline.load_ahead(k_tile, load);
    for (int64_t step = steps_before_load; step < step_count; ++step) multiply(k_tile, stage, step);
    accumulator.await_steps(pipeline.get_config().reuses_previous_stage() ? 0 : step_count);
  });
}

}  // namespace tflare
