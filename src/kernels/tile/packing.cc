#include "kernels/tile/packing.h"

#include <cstring>

#include "expr/evaluate.h"

namespace tflare {
namespace {

void convert_elements(const TensorInfo& source, int64_t from, DataType element, std::byte* out, int64_t to,
                      int64_t count) {
  std::vector<std::byte> derived;
  const int bits = get_bit_width(source.element);
  const int64_t first_byte = from * bits / 8;
  const std::byte* data =
      source.data.value().get_range(first_byte, ceil_div((from + count) * bits, 8) - first_byte, derived);
  const int64_t bytes = get_bit_width(element) / 8;
  if (source.element == element && bytes > 0) {
    std::memcpy(out + to * bytes, data, count * bytes);
  } else if (source.element == DataType::kF32 && element == DataType::kF16) {
    convert_floats_to_fp16(data, out + to * 2, count);
  } else {
    for (int64_t i = 0; i < count; ++i)
      store_element(element, out, to + i, load_element(source.element, data, (bits < 8 ? from % 2 : 0) + i));
  }
}

}  // namespace

int64_t get_channel_of_column(int64_t column, int channel_run) {
  const int64_t period = int64_t{kQuadLanes} * channel_run;
  const int64_t block = column % period / kBlockColumns;
  const int64_t lane = column % kBlockColumns / 2;
  return column / period * period + lane * channel_run + block * 2 + column % 2;
}

Packing make_plain_packing(const Graph& graph, TensorId tensor) {
  return {.tensor = tensor, .element = get_constant_layout(graph[tensor]).element};
}

Layout get_packed_layout(const Graph& graph, const Packing& packing) {
  if (packing.kind == Packing::Kind::kPlain) return get_constant_layout(graph[packing.tensor]);
  return Layout::dense(packing.element,
                       {packing.channel_splits * packing.rows / kBlockColumns, packing.columns * kBlockColumns});
}

void pack_constant(const Graph& graph, const Packing& packing, int64_t first_row, int64_t rows, std::byte* out) {
  const TensorInfo& source = graph[packing.tensor];
  const int64_t count = count_elements(source.shape);
  const int64_t width = source.shape.back();
  if (packing.kind == Packing::Kind::kPlain) {
    const int64_t pitch = get_packed_layout(graph, packing).extents.back();
    if (pitch == width) return convert_elements(source, first_row * width, packing.element, out, 0, rows * width);
    const Scalar zero = cast(packing.element, source.zero).value();
    for (int64_t row = 0; row < rows; ++row) {
      convert_elements(source, (first_row + row) * width, packing.element, out, row * pitch, width);
      for (int64_t lane = width; lane < pitch; ++lane) store_element(packing.element, out, row * pitch + lane, zero);
    }
    return;
  }
  // Each row is converted whole, and then interleaved.
  const int64_t taps = count / source.shape[0] / width;
  const int64_t interleave_bytes = get_byte_size(packing.element, {packing.interleave_width});
  std::vector<std::byte> line(get_byte_size(packing.element, {packing.columns}));
  for (int64_t row = first_row * kBlockColumns; row < (first_row + rows) * kBlockColumns; ++row) {
    const int64_t channel = get_channel_of_column(row % packing.rows, packing.channel_run);
    if (channel >= source.shape[0]) continue;
    const int64_t first = row / packing.rows * packing.tap_width;
    const int64_t group_offset = packing.is_block_diagonal ? channel / width * width % packing.tap_width : 0;
    if (packing.is_block_diagonal) std::ranges::fill(line, std::byte{});
    for (int64_t tap = 0; tap < taps; ++tap) {
      convert_elements(source, (channel * taps + tap) * width + first, packing.element, line.data(),
                       tap * packing.tap_width + group_offset, width / packing.channel_splits);
    }
    std::byte* to =
        out + (row / kBlockColumns - first_row) * kBlockColumns * line.size() + row % kBlockColumns * interleave_bytes;
    for (int64_t from = 0; from < std::ssize(line); from += interleave_bytes) {
      if (interleave_bytes == kVectorBytes) {  // A known size needs no call.
        std::memcpy(to + from * kBlockColumns, &line[from], kVectorBytes);
      } else {
        std::memcpy(to + from * kBlockColumns, &line[from], interleave_bytes);
      }
    }
  }
}

}  // namespace tflare
