#include "plan/serialization.h"

#include <algorithm>

#include "base/archive.h"
#include "base/types.h"
#include "plan/io_layout.h"

namespace tflare {

void visit_fields(auto& archive, Is<Slice> auto& slice) {
  auto& [space, buffer, offset, bytes] = slice;
  archive(space, buffer, offset, bytes);
}

void visit_fields(auto& archive, Is<Launch> auto& launch) {
  auto& [kernel, bindings, schedule, ops, flops, bytes, estimated_us] = launch;
  archive(kernel, bindings, schedule, ops, flops, bytes, estimated_us);
}

void visit_fields(auto& archive, Is<Constant::Chunk> auto& chunk) { archive(chunk.size); }
void visit_fields(auto& archive, Is<Constant> auto& constant) { archive(constant.chunks); }

void visit_fields(auto& archive, Is<Texture> auto& texture) {
  auto& [image, contents] = texture;
  archive(image, contents);
}

void visit_fields(auto& archive, Is<AssertionInfo> auto& assertion) {
  auto& [ops, requirement] = assertion;
  archive(ops, requirement);
}

/// Serializes everything except the kernels and their code.
void visit_fields(auto& archive, Is<Plan> auto& plan) {
  auto& [kernels, launches, constants, inputs, outputs, arenas, textures, code, input_copy_kernel, output_copy_kernel,
         has_status, assertions, commit_kernels] = plan;
  archive(launches, constants, inputs, outputs, arenas, textures, input_copy_kernel, output_copy_kernel, has_status,
          assertions, commit_kernels);
}

void visit_fields(auto& archive, Is<State> auto& state) {
  auto& [key, type, initial, tensor] = state;
  auto& [element, shape, zero] = type;
  archive(key, element, shape, zero, initial, tensor);
}

void visit_fields(auto& archive, Is<Interface> auto& interface) {
  auto& [output_shapes, states, caller_state_count, repeats] = interface;
  archive(output_shapes, states, caller_state_count, repeats);
}

namespace {

struct Trailer {
  int64_t index_bytes = 0;
  Hash checksum;
};

void require_intact(bool condition) {
  if (!condition) fail(ErrorKind::kInvalidModel, "a saved plan is damaged");
}

Hash compute_checksum(std::span<const std::byte> index, const Hash& key) {
  return hash_values(hash_bytes(index.data(), index.size()), key);
}

/// Returns pointers to all chunks, in serialization order.
template <Is<Plan> AnyPlan>
auto collect_chunks(AnyPlan& plan) {
  std::vector<decltype(plan.constants[0].chunks.data())> chunks;
  const auto add_chunks = [&](auto& constant) {
    for (auto& chunk : constant.chunks) chunks.push_back(&chunk);
  };
  for (auto& constant : plan.constants) add_chunks(constant);
  for (auto& texture : plan.textures) add_chunks(texture.contents);
  return chunks;
}

/// Whether every size in `plan` is non-negative, and small enough that sums and products of sizes cannot overflow.
bool has_valid_sizes(const Plan& plan) {
  constexpr double kMaxBytes = 0x1p40;
  const auto is_valid_size = [](int64_t size) { return size >= 0 && static_cast<double>(size) <= kMaxBytes; };
  const auto is_valid_image = [](const Texture& texture) {
    const Image& image = texture.image;
    return std::min({image.texel.channels, image.texel.channel_bytes, image.width, image.height, image.depth}) > 0 &&
           std::max(image.texel.channels, image.texel.channel_bytes) <= 4 && image.pitch >= 0 &&
           1.0 * std::max(image.width, image.pitch) * image.height * image.depth <= kMaxBytes;
  };
  return std::ranges::all_of(plan.inputs, is_valid_size) && std::ranges::all_of(plan.outputs, is_valid_size) &&
         std::ranges::all_of(plan.arenas, is_valid_size) && std::ranges::all_of(plan.textures, is_valid_image) &&
         std::ranges::all_of(collect_chunks(plan), is_valid_size, &Constant::Chunk::size);
}

/// Whether all bindings of `plan` are within their buffers, and its inputs and outputs match `interface`.
bool is_consistent(const Interface& interface, const Plan& plan) {
  std::vector<int64_t> constants;
  std::vector<int64_t> textures;
  const std::vector<int64_t> status(plan.has_status ? 1 : 0, plan.get_status_slice().bytes);
  for (const Constant& constant : plan.constants) constants.push_back(constant.size());
  for (const Texture& texture : plan.textures) textures.push_back(texture.image.bytes());
  const auto get_buffer_sizes = [&](Slice::Space space) -> std::span<const int64_t> {
    switch (space) {
      case Slice::Space::kInput: return plan.inputs;
      case Slice::Space::kOutput: return plan.outputs;
      case Slice::Space::kArena: return plan.arenas;
      case Slice::Space::kConstant: return constants;
      case Slice::Space::kTexture: return textures;
      case Slice::Space::kStatus: return status;
    }
    return {};
  };
  const auto is_in_bounds = [&](const Slice& slice) {
    const std::span<const int64_t> sizes = get_buffer_sizes(slice.space);
    return slice.buffer >= 0 && slice.buffer < sizes.size() && slice.offset >= 0 && slice.bytes >= 0 &&
           slice.bytes <= get_padded_size(sizes[slice.buffer]) - slice.offset;
  };
  const size_t states = interface.states.size();
  return interface.caller_state_count <= states && states <= plan.inputs.size() &&
         plan.outputs.size() == interface.get_host_output_count() + interface.get_device_state_count() &&
         plan.commit_kernels.size() == (plan.has_status ? interface.get_device_state_count() : 0) &&
         std::ranges::all_of(plan.launches,
                             [&](const Launch& launch) { return std::ranges::all_of(launch.bindings, is_in_bounds); });
}

}  // namespace

Hash hash_interface(const Interface& interface) { return hash_values(interface); }

Source make_source(const Bytes& bytes) {
  return {std::ssize(bytes), [bytes](int64_t offset, std::span<std::byte> destination) {
            std::copy_n(bytes.data() + offset, destination.size(), destination.begin());
            return true;
          }};
}

SavedPlan read_plan(const Source& source, const Hash& key) {
  Trailer trailer;
  const int64_t index_end = source.size - int64_t{sizeof trailer};
  require_intact(index_end >= 0 && source.read(index_end, std::as_writable_bytes(std::span(&trailer, 1))));
  require_intact(trailer.index_bytes >= 0 && trailer.index_bytes <= index_end);
  const int64_t index_start = index_end - trailer.index_bytes;
  std::vector<std::byte> index(trailer.index_bytes);
  require_intact(source.read(index_start, index) && compute_checksum(index, key) == trailer.checksum);

  SavedPlan saved;
  std::vector<Hash> hashes;
  ArchiveReader reader(Bytes::from_vector(std::move(index)));
  reader(saved.interface, saved.plan, saved.plan.code, hashes, saved.choices);
  const std::vector<Constant::Chunk*> chunks = collect_chunks(saved.plan);
  require_intact(hashes.size() == chunks.size() && has_valid_sizes(saved.plan) &&
                 is_consistent(saved.interface, saved.plan));
  int64_t offset = 0;
  for (size_t i = 0; i < chunks.size(); ++i) {
    require_intact(chunks[i]->size >= 0 && chunks[i]->size <= index_start - offset);
    const Hash hash = hashes[i];
    chunks[i]->fill = [source, offset, hash](std::span<std::byte> destination) {
      require_intact(source.read(offset, destination) && hash_bytes(destination.data(), destination.size()) == hash);
      return hash;
    };
    offset += chunks[i]->size;
  }
  return saved;
}

int64_t count_constant_bytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const Constant::Chunk* chunk : collect_chunks(plan)) bytes += chunk->size;
  return bytes;
}

PlanWriter::PlanWriter(Plan& plan, Sink sink) : sink_(std::move(sink)), hashes_(std::make_shared<std::vector<Hash>>()) {
  int64_t offset = 0;
  for (Constant::Chunk* chunk : collect_chunks(plan)) {
    chunk->fill = [fill = std::move(chunk->fill), sink = sink_, hashes = hashes_, i = hashes_->size(),
                   offset](std::span<std::byte> destination) {
      (*hashes)[i] = fill(destination);
      sink(offset, destination);
      return (*hashes)[i];
    };
    hashes_->emplace_back();
    offset += chunk->size;
  }
}

void PlanWriter::finish(const Hash& key, const Interface& interface, const Plan& plan, const Bytes& code,
                        const std::vector<Hash>& choices) const {
  ArchiveWriter writer;
  writer(interface, plan, code, *hashes_, choices);
  writer(Trailer{std::ssize(writer.bytes()), compute_checksum(writer.bytes(), key)});
  sink_(count_constant_bytes(plan), writer.bytes());
}

}  // namespace tflare
