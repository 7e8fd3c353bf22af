#include "base/error.h"
#include "ir/legalize/legalize.h"
#include "ir/traverse.h"

namespace tflare {
namespace {

class TexelFitter {
 public:
  explicit TexelFitter(Kernel& kernel) : kernel_(kernel) {}

  void rewrite(Statement statement, Block& out) {
    if (const auto* load = std::get_if<stmt::Load>(&statement.kind);
        load != nullptr && get_texel_bytes(load->from) > 0) {
      append_texel_accesses(*load, out);
    } else if (const auto* store = std::get_if<stmt::Store>(&statement.kind);
               store != nullptr && get_texel_bytes(store->to) > 0) {
      append_texel_accesses(*store, out);
    } else if (const auto* copy = std::get_if<stmt::CopyAsync>(&statement.kind);
               copy != nullptr && get_texel_bytes(copy->from) > 0) {
      const std::vector<Expr> words = make_words(16);
      append_texel_accesses(stmt::Load{words, copy->from, 16, copy->mask}, out);
      out.push_back({stmt::Store{{kShared, copy->to}, 16, words, Expr::boolean(true)}});
    } else {
      out.push_back(std::move(statement));
    }
  }

 private:
  /// 0 unless the address is in an image.
  int get_texel_bytes(const Address& address) const {
    const Image* image = find_image(kernel_, address.memory);
    return image == nullptr ? 0 : image->texel.bytes();
  }

  std::vector<Expr> make_words(int bytes) {
    std::vector<Expr> words(bytes / 4);
    for (Expr& variable : words) variable = Expr::variable(kernel_.variables++, DataType::kU32);
    return words;
  }

  static std::vector<Expr> slice_words(const std::vector<Expr>& words, int first_byte, int bytes) {
    return {words.begin() + first_byte / 4, words.begin() + (first_byte + bytes) / 4};
  }

  void append_texel_accesses(const stmt::Load& load, Block& out) {
    const auto& [memory, offset] = load.from;
    const int texel = get_texel_bytes(load.from);
    TFLARE_CHECK(kernel_.bindings[memory] != Access::kWrite);
    if (load.bytes >= texel) {
      for (int first = 0; first < load.bytes; first += texel) {
        out.push_back({stmt::Load{slice_words(load.words, first, texel), {memory, offset + first}, texel, load.mask}});
      }
      return;
    }
    const std::vector<Expr> texel_words = make_words(texel);
    out.push_back({stmt::Load{texel_words, {memory, offset / texel * texel}, texel, load.mask}});
    const int count = static_cast<int>(load.words.size());
    const Expr piece_index = offset % texel / (4 * count);
    for (int i = 0; i < count; ++i) {
      Expr value = texel_words[i];
      for (int j = 1; j * count < std::ssize(texel_words); ++j)
        value = select(equal(piece_index, j), texel_words[j * count + i], value);
      out.push_back({stmt::Let{load.words[i], extract_narrow_load(value, offset, load.bytes)}});
    }
  }

  void append_texel_accesses(const stmt::Store& store, Block& out) const {
    const int texel = get_texel_bytes(store.to);
    TFLARE_CHECK(store.bytes >= texel);
    for (int first = 0; first < store.bytes; first += texel) {
      out.push_back({stmt::Store{
          {store.to.memory, store.to.offset + first}, texel, slice_words(store.words, first, texel), store.mask}});
    }
  }

  Kernel& kernel_;
};

}  // namespace

const Image* find_image(const Kernel& kernel, int memory) {
  return memory < 0 || kernel.images.empty() || kernel.images[memory].is_buffer() ? nullptr : &kernel.images[memory];
}

Expr extract_narrow_load(const Expr& loaded_word, const Expr& offset, int bytes) {
  return bytes >= 4 ? loaded_word
                    : (loaded_word >> cast(DataType::kU32, offset % 4 * 8)) & word(bytes == 1 ? 0xff : 0xffff);
}

void fit_texels(Kernel& kernel) {
  if (kernel.images.empty()) return;
  TFLARE_CHECK(kernel.images.size() == kernel.bindings.size());
  TexelFitter fitter(kernel);
  rewrite_statements(kernel.body, [&](Statement statement, Block& out) { fitter.rewrite(std::move(statement), out); });
}

}  // namespace tflare
