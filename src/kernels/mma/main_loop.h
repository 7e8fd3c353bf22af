#pragma once

#include "kernels/mma/mma_tile.h"
#include "kernels/tile/pipeline.h"

namespace tflare {

/// Emits one K step of the tile that lies in `stage`.
using MultiplyStep = std::function<void(const Expr& k_tile, const Expr& stage, int64_t step)>;

/// The loop over K tiles, for the whole work group, after the pipeline's prologue. Each iteration waits for one tile,
/// starts to load a later one, and emits MmaTileConfig::steps_per_iteration steps into `accumulator`.
void emit_main_loop(MmaTile& accumulator, const Pipeline& pipeline, const Pipeline::LoadTile& load,
                    const MultiplyStep& multiply);

}  // namespace tflare
