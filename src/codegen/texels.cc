// The Printer's accesses to images, which `legalize` has split into whole texels.
#include "codegen/printer.h"

namespace tflare {
namespace {

Coordinates get_texel_coordinates(const Image& image, const Expr& offset) {
  const Expr index = offset / image.texel.bytes();
  if (image.get_axis_count() == 1) return {index};
  if (image.get_axis_count() == 2) return {index % image.width, index / image.width};
  return {index % image.width, index / image.width % image.height, index / image.width / image.height};
}

}  // namespace

void Printer::write_texel(const stmt::Load& load, const Image& image) {
  const std::vector<std::string> at = format_exprs(get_texel_coordinates(image, load.from.offset));
  const int per_word = 4 / image.texel.channel_bytes;
  declare(load.words, !load.mask.is(1));
  write_guarded(load.mask, [&] {
    load_texel(load.from.memory, at);
    for (size_t i = 0; i < load.words.size(); ++i) {
      std::string value = "texel" + get_component_suffix(i * per_word, 4);
      for (int j = 1; j < per_word; ++j)
        value += format(" | texel{} << {}", get_component_suffix(i * per_word + j, 4), 32 / per_word * j);
      line("{} = {};", format_expr(load.words[i]), value);
    }
  });
}

void Printer::write_texel(const stmt::Store& store, const Image& image) {
  const std::vector<std::string> at = format_exprs(get_texel_coordinates(image, store.to.offset));
  const int bits = 8 * image.texel.channel_bytes;
  std::vector<std::string> channels(4, "0u");
  for (int i = 0; i < image.texel.channels; ++i) {
    const std::string whole = format_atom(store.words[i * bits / 32]);
    channels[i] = bits == 32 ? whole : format("{} >> {} & {:#x}u", whole, i * bits % 32, (1 << bits) - 1);
  }
  write_guarded(store.mask, [&] { store_texel(store.to.memory, at, channels); });
}

}  // namespace tflare
