#include "compile/storage.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "compile/arena.h"
#include "ir/traverse.h"

namespace tflare {
namespace {

/// How a binding is used; or a tensor, over all its bindings.
struct Accesses {
  int narrowest_store = kVectorBytes;
  int widest_load = 0;
  bool needs_buffer = false;
};

std::vector<Accesses> collect_accesses(const Kernel& kernel) {
  std::vector<Accesses> binding_accesses(kernel.bindings.size());
  for_each_statement(kernel.body, [&](const StatementInfo& info) {
    for (const MemoryUse& use : info.memory) {
      if (use.memory < 0) continue;
      Accesses& accesses = binding_accesses[use.memory];
      if (use.writes) {
        accesses.narrowest_store = std::min(accesses.narrowest_store, use.bytes);
      } else {
        accesses.widest_load = std::max(accesses.widest_load, use.bytes);
      }
      const bool is_plain = info.is<stmt::Load, stmt::Store, stmt::CopyAsync>();
      if (!is_plain || use.writes != (kernel.bindings[use.memory] == Access::kWrite)) accesses.needs_buffer = true;
    }
  });
  return binding_accesses;
}

/// A tensor in the arena, or a range of constants.
struct Allocation {
  struct Use {
    int launch = 0;
    int binding = 0;
    bool writes = false;
  };

  Slice slice;
  /// Null for constants.
  const Layout* layout = nullptr;
  std::vector<Use> uses = {};
  Accesses accesses = {};
  Image image = {};
};

/// In the order of their first use.
std::vector<Allocation> list_allocations(const Plan& plan, const LayoutOfBinding& get_layout) {
  std::vector<std::vector<Accesses>> kernel_accesses(plan.kernels.size());
  std::ranges::transform(plan.kernels, kernel_accesses.begin(), collect_accesses);
  std::vector<Allocation> allocations;
  std::map<std::tuple<const Layout*, int, int64_t, int64_t>, size_t> indices;
  for (int i = 0; i < std::ssize(plan.launches); ++i) {
    const Launch& launch = plan.launches[i];
    for (int j = 0; j < std::ssize(launch.bindings); ++j) {
      const Slice& slice = launch.bindings[j];
      if (slice.space != Slice::Space::kArena && slice.space != Slice::Space::kConstant) continue;
      const Layout* layout = slice.space == Slice::Space::kArena ? get_layout(i, j) : nullptr;
      const auto [entry, is_new] =
          indices.try_emplace({layout, slice.buffer, slice.offset, slice.bytes}, allocations.size());
      if (is_new) allocations.push_back({slice, layout});
      Allocation& allocation = allocations[entry->second];
      allocation.uses.push_back({i, j, plan.kernels[launch.kernel].bindings[j] == Access::kWrite});
      const Accesses& binding_accesses = kernel_accesses[launch.kernel][j];
      allocation.accesses = {std::min(allocation.accesses.narrowest_store, binding_accesses.narrowest_store),
                             std::max(allocation.accesses.widest_load, binding_accesses.widest_load),
                             allocation.accesses.needs_buffer || binding_accesses.needs_buffer};
    }
  }
  return allocations;
}

/// The largest that every store fills, and that is no wider than the loads. Null if there is none.
const Texel* choose_texel(const Accesses& accesses, const ImageLimits& limits) {
  for (int bytes = std::min(accesses.narrowest_store, std::max(accesses.widest_load, 4)); bytes >= 4; bytes /= 2) {
    const auto found = std::ranges::find(limits.texels, bytes, &Texel::bytes);
    if (found != limits.texels.end()) return &*found;
  }
  return nullptr;
}

/// The strides in texels of a pixel, a row and a batch item; 0 where that is not an integer.
std::array<int64_t, 3> get_texel_strides(const Layout* layout, int texel_bytes, int64_t texels) {
  std::array<int64_t, 3> texel_strides = {};
  for (size_t i = 0; layout != nullptr && i < texel_strides.size(); ++i) {
    const size_t rank = layout->strides.size();
    const int64_t bytes =
        i + 2 > rank ? texels * texel_bytes : get_byte_size(layout->element, {layout->strides[rank - 2 - i]});
    texel_strides[i] = bytes % texel_bytes == 0 ? bytes / texel_bytes : 0;
  }
  return texel_strides;
}

/// Arranges `texels` into rows of `width` and layers of `area`. Returns a buffer if that exceeds `limits`.
Image fit_image(Storage storage, Texel texel, int64_t texels, int64_t width, int64_t area, const ImageLimits& limits) {
  if (width == 0 || area == 0 || (area < texels && area % width != 0)) return {};
  const int64_t height = ceil_div(std::min(area, texels), width);
  const int64_t depth = ceil_div(texels, area);
  const int side = storage == Storage::kImageBuffer ? limits.max_buffer
                   : storage == Storage::kTexture3d ? limits.max_3d
                                                    : limits.max_2d;
  if (std::max(width, height) > side || depth > (storage == Storage::kTextureArray ? limits.max_layers : side))
    return {};
  return {storage, texel, static_cast<int>(width), static_cast<int>(height), static_cast<int>(depth)};
}

/// Follows the tensor's own axes where it can, so that neighbouring pixels are neighbours in the texture cache too.
Image choose_image_shape(const Allocation& allocation, Storage storage, const ImageLimits& limits) {
  Accesses accesses = allocation.accesses;
  if (storage == Storage::kSingleTexture2d && allocation.layout != nullptr) {
    const int64_t pixel_bytes = get_texel_strides(allocation.layout, 1, allocation.slice.bytes)[0];
    if (pixel_bytes <= accesses.narrowest_store) accesses.widest_load = static_cast<int>(pixel_bytes);
  }
  const Texel* texel = choose_texel(accesses, limits);
  if (storage == Storage::kBuffer || allocation.accesses.needs_buffer || texel == nullptr ||
      allocation.slice.bytes == 0)
    return {};
  const int64_t texels = ceil_div(allocation.slice.bytes, texel->bytes());
  const auto fit_shape = [&](int64_t width, int64_t area) {
    return fit_image(storage, *texel, texels, width, area, limits);
  };
  if (storage == Storage::kImageBuffer) {
    Image image = fit_shape(texels, texels);
    if (!image.is_buffer()) image.pitch = image.width;
    return image;
  }

  const auto [pixel, row, batch_item] = get_texel_strides(allocation.layout, texel->bytes(), texels);
  if (storage == Storage::kSingleTexture2d && pixel != 1) storage = Storage::kTexture2d;
  const int axes = Image{storage}.get_axis_count();
  Image image = axes == 2                        ? fit_shape(row, texels)
                : storage == Storage::kTexture3d ? fit_shape(pixel, row)
                                                 : fit_shape(row, batch_item);
  if (image.is_buffer()) {
    int64_t side = 1;
    while ((axes == 2 ? side * side : side * side * side) < texels) side *= 2;
    image = fit_shape(side, axes == 2 ? texels : side * side);
  }
  if (!image.is_buffer() && axes == 2 && allocation.layout != nullptr && limits.pitch_alignment > 0) {
    image.pitch = static_cast<int>(round_up(image.width, limits.pitch_alignment));
  }
  return image;
}

void choose_images(std::vector<Allocation>& allocations, size_t launches, const Target& target) {
  // For each launch, how many more images it may read, and write.
  std::vector<std::array<int, 2>> free_units(launches, {target.images.max_read, target.images.max_written});
  for (Allocation& allocation : allocations) {
    const Image image = choose_image_shape(
        allocation, allocation.layout != nullptr ? target.tensor_storage : target.weight_storage, target.images);
    if (image.is_buffer() || image.bytes() > target.max_binding_bytes) continue;
    const auto get_free_units = [&](const Allocation::Use& use) -> int& {
      return free_units[use.launch][use.writes ? 1 : 0];
    };
    for (const Allocation::Use& use : allocation.uses) --get_free_units(use);
    if (std::ranges::all_of(allocation.uses, [&](const Allocation::Use& use) { return get_free_units(use) >= 0; })) {
      allocation.image = image;
    } else {
      for (const Allocation::Use& use : allocation.uses) ++get_free_units(use);
    }
  }
}

bool has_texture(const Allocation& allocation) { return !allocation.image.is_buffer() && !allocation.image.is_view(); }

Slice make_texture_slice(size_t index, const Image& image) {
  return {Slice::Space::kTexture, static_cast<int>(index), 0, image.bytes()};
}

/// Each tensor takes the idle texture of its kind that needs the minimum growth, unless a new one is smaller than that.
void share_textures(Plan& plan, std::vector<Allocation>& allocations) {
  std::vector<int> last_launch;
  for (Allocation& allocation : allocations) {
    if (allocation.layout == nullptr || !has_texture(allocation)) continue;
    size_t best = plan.textures.size();
    Image best_image = allocation.image;
    int64_t min_growth = allocation.image.bytes();
    for (size_t i = 0; i < plan.textures.size(); ++i) {
      Image grown = plan.textures[i].image;
      if (last_launch[i] >= allocation.uses.front().launch || grown.storage != allocation.image.storage ||
          grown.texel != allocation.image.texel)
        continue;
      for (int Image::* side : {&Image::width, &Image::height, &Image::depth})
        grown.*side = std::max(grown.*side, allocation.image.*side);
      const int64_t growth = grown.bytes() - plan.textures[i].image.bytes();
      if (growth < min_growth) std::tie(best, best_image, min_growth) = std::tuple(i, grown, growth);
    }
    plan.textures.resize(std::max(plan.textures.size(), best + 1));
    last_launch.resize(plan.textures.size());
    plan.textures[best].image = best_image;
    last_launch[best] = allocation.uses.back().launch;
    allocation.slice = make_texture_slice(best, allocation.image);
  }
}

void move_constants(Plan& plan, std::vector<Allocation>& allocations) {
  std::vector<Constant> kept(plan.constants.size());
  for (Allocation& allocation : allocations) {
    if (allocation.layout != nullptr) continue;
    const Constant& constant = plan.constants[allocation.slice.buffer];
    if (!has_texture(allocation)) {
      kept[allocation.slice.buffer] = constant;
      continue;
    }
    const auto fill = [constant, slice = allocation.slice](std::span<std::byte> texels) {
      const Bytes constant_bytes = constant.bytes();
      const int64_t count = std::min(constant.size() - slice.offset, slice.bytes);
      std::fill(std::copy_n(constant_bytes.data() + slice.offset, count, texels.begin()), texels.end(), std::byte{0});
      return hash_bytes(texels.data(), texels.size());
    };
    plan.textures.push_back({allocation.image, {.chunks = {{allocation.image.bytes(), fill}}}});
    allocation.slice = make_texture_slice(plan.textures.size() - 1, allocation.image);
  }
  plan.constants = std::move(kept);
}

/// Textures have left the arena, and views have grown to their pitch.
void replan_arena(Plan& plan, std::vector<Allocation>& allocations, int alignment) {
  std::vector<Slice*> slices;
  std::vector<Lifetime> lifetimes;
  for (Allocation& allocation : allocations) {
    if (allocation.slice.space != Slice::Space::kArena) continue;
    if (allocation.image.is_view()) allocation.slice.bytes = round_up(allocation.image.bytes(), kVectorBytes);
    slices.push_back(&allocation.slice);
    lifetimes.push_back({allocation.slice.bytes, allocation.uses.front().launch, allocation.uses.back().launch});
  }
  plan.arenas.clear();
  if (!lifetimes.empty()) plan.arenas = {plan_arena(lifetimes, alignment)};
  for (size_t i = 0; i < slices.size(); ++i)
    *slices[i] = {Slice::Space::kArena, 0, lifetimes[i].offset, lifetimes[i].bytes};
}

/// Launches that shared a kernel still do if their images agree.
void rebind_launches(Plan& plan, const std::vector<Allocation>& allocations) {
  std::vector<std::vector<Image>> images(plan.launches.size());
  for (const Allocation& allocation : allocations) {
    for (const Allocation::Use& use : allocation.uses) {
      std::vector<Slice>& bindings = plan.launches[use.launch].bindings;
      bindings[use.binding] = allocation.slice;
      if (allocation.image.is_buffer()) continue;
      images[use.launch].resize(bindings.size());
      images[use.launch][use.binding] = allocation.image;
    }
  }
  std::vector<Kernel> kernels;
  std::map<std::pair<int, std::vector<Image>>, int> indices;
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    int& kernel = plan.launches[i].kernel;
    const auto [entry, is_new] = indices.try_emplace({kernel, images[i]}, kernels.size());
    if (is_new) kernels.emplace_back(plan.kernels[kernel]).images = images[i];
    kernel = entry->second;
  }
  plan.kernels = std::move(kernels);
}

}  // namespace

void choose_storage(Plan& plan, const Target& target, const LayoutOfBinding& get_layout) {
  if (target.tensor_storage == Storage::kBuffer && target.weight_storage == Storage::kBuffer) return;
  std::vector<Allocation> allocations = list_allocations(plan, get_layout);
  choose_images(allocations, plan.launches.size(), target);
  if (std::ranges::all_of(allocations, &Image::is_buffer, &Allocation::image)) return;
  share_textures(plan, allocations);
  move_constants(plan, allocations);
  replan_arena(plan, allocations, target.binding_alignment);
  rebind_launches(plan, allocations);
}

}  // namespace tflare
