#include "kernels/tile/split_k.h"

#include <ranges>
#include <utility>

namespace tflare {
namespace {

/// Stands for the buffer in reads.
constexpr int kBufferTensor = -1;

}  // namespace

SplitKConfig::SplitKConfig(int64_t row_count, int64_t column_count, int channel_run, int k_split, int cluster_k_split)
    : partial_count(k_split * cluster_k_split),
      cluster_k_split(cluster_k_split),
      channel_run(channel_run),
      patch_rows(std::min<int64_t>(row_count, kHalfBlockRows)),
      patch_columns(int64_t{kQuadLanes} * channel_run),
      patch_grid{ceil_div(row_count, kHalfBlockRows), column_count / patch_columns},
      patches_per_group(ceil_div(patch_grid[0] * patch_grid[1], cluster_k_split)) {}

Expr SplitKConfig::get_received_bytes(const Expr& cluster_rank) const {
  const Expr owned_patches =
      (Expr(patch_grid[0] * patch_grid[1] + cluster_k_split - 1) - cluster_rank) / cluster_k_split;
  return owned_patches * (4 * patch_rows * patch_columns * partial_count);
}

SplitKReducer::SplitKReducer(KernelBuilder& builder, const SplitKConfig& config, DataType accumulator_type,
                             Expr cluster_rank)
    : builder_(builder),
      config_(config),
      cluster_rank_(std::move(cluster_rank)),
      buffer_(allocate_tile(builder, Layout::dense(accumulator_type, {config.partial_count, config.patches_per_group,
                                                                      config.patch_rows, config.patch_columns}))) {}

void SplitKReducer::send(const Expr& partial_index, std::span<const AccumulatorElement> accumulators) const {
  View destination = buffer_;
  if (config_.cluster_k_split > 1) destination.memory = kRemoteShared;
  // In a cluster, each run of channels lies in one patch, and so goes to one work group.
  for (const auto channel_run : accumulators | std::views::chunk(config_.channel_run)) {
    std::vector<Write> writes;
    Expr patch;
    for (const auto& [row, column, value] : channel_run) {
      patch = row / kHalfBlockRows * config_.patch_grid[1] + column / config_.patch_columns;
      writes.push_back(
          {{partial_index, patch / config_.cluster_k_split, row % kHalfBlockRows, column % config_.patch_columns},
           value,
           row < config_.patch_grid[0] * config_.patch_rows});
    }
    destination.shift = builder_.let(patch % config_.cluster_k_split) * (kRemoteSharedStride / 4);
    write_elements(builder_, destination, writes);
  }
}

void SplitKReducer::reduce(const std::function<void(std::span<const AccumulatorElement>)>& finish) const {
  if (config_.cluster_k_split > 1) {
    builder_.await_remote_stores();
  } else {
    builder_.barrier();
  }
  const int width = config_.get_vector_width(builder_.threads());
  const Shape vectors = {config_.patches_per_group, config_.patch_rows, config_.patch_columns / width};
  builder_.distribute(count_elements(vectors), builder_.thread(), builder_.threads(), [&](const Expr& vector) {
    const Coordinates at = unflatten(vector, vectors);
    std::vector<Expr> sums(width, 0);
    for (int i = 0; i < width; ++i) {
      for (int partial = 0; partial < config_.partial_count; ++partial)
        sums[i] =
            sums[i] + Expr::read(kBufferTensor, buffer_.layout.element, {partial, at[0], at[1], at[2] * width + i});
    }
    sums = resolve_reads(builder_, sums, [&](int) -> const View& { return buffer_; });

    const Expr patch = at[0] * config_.cluster_k_split + cluster_rank_;
    const Expr row = patch / config_.patch_grid[1] * kHalfBlockRows + at[1];
    const Expr first_column = patch % config_.patch_grid[1] * config_.patch_columns + at[2] * width;
    std::vector<AccumulatorElement> elements;
    elements.reserve(width);
    for (int i = 0; i < width; ++i) elements.push_back({row, first_column + i, sums[i]});
    finish(elements);
  });
}

}  // namespace tflare
