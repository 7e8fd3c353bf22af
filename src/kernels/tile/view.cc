#include "kernels/tile/view.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "kernels/tile/words.h"

namespace tflare {
namespace {

using enum DataType;
using Words = KernelBuilder::Words;

/// How many iterations of a synchronous copy have their loads in flight together.
constexpr int64_t kIterationsInFlight = 4;

Expr to_bytes(const Expr& position, DataType element) {
  return element == kI4 ? position / 2 : position * (get_bit_width(element) / 8);
}

/// Merges adjacent scalar accesses into wide accesses.
class Coalescer {
 public:
  struct WideAccess {
    Expr position;
    Expr mask;
    /// For each element, the accesses to it.
    std::vector<std::vector<size_t>> accesses;
  };

  void add(size_t access, const Expr& position, const Expr& mask) {
    const int64_t offset = get_constant_term(position);
    const Expr base = position - offset;
    const auto [entry, is_new] = index_.try_emplace(std::pair(base.hash(), mask.hash()), groups_.size());
    if (is_new) groups_.push_back({base, mask, {}});
    groups_[entry->second].offsets[offset].push_back(access);
  }

  /// In the order of first use, whatever the hashes are.
  std::vector<WideAccess> coalesce(DataType element) {
    std::vector<WideAccess> wide_accesses;
    for (Group& group : groups_) {
      for (auto next = group.offsets.begin(); next != group.offsets.end();) {
        const int64_t first = next->first;
        int64_t count = std::min(get_vector_width(element), group.base.alignment());
        const auto is_contiguous = [&] {
          return std::distance(next, group.offsets.lower_bound(first + count)) == count;
        };
        while (first % count != 0 || !is_contiguous()) count /= 2;
        WideAccess& wide_access = wide_accesses.emplace_back(WideAccess{group.base + first, group.mask, {}});
        for (; count > 0; --count) wide_access.accesses.push_back(std::move((next++)->second));
      }
    }
    return wide_accesses;
  }

 private:
  struct Group {
    Expr base;
    Expr mask;
    std::map<int64_t, std::vector<size_t>> offsets;
  };

  std::map<std::pair<Hash, Hash>, size_t> index_;
  std::vector<Group> groups_;
};

/// The values at logical coordinates.
std::vector<Expr> load_elements(KernelBuilder& builder, const View& view, std::span<const Coordinates> coordinates) {
  const DataType element = view.layout.element;
  const Expr zero = cast(element, view.layout.zero);
  std::vector<Expr> values(coordinates.size(), zero);
  Coalescer coalescer;
  for (size_t i = 0; i < coordinates.size(); ++i) {
    const Coordinates local = view.local(coordinates[i]);
    const Expr mask = within(local, view.layout.extents);
    if (!mask.is(0)) coalescer.add(i, view.position(local), mask);
  }
  for (const Coalescer::WideAccess& wide_access : coalescer.coalesce(element)) {
    const int64_t count = std::ssize(wide_access.accesses);
    Words words = builder.load({view.memory, to_bytes(wide_access.position, element)},
                               static_cast<int>(get_byte_size(element, {count})), wide_access.mask);
    if (element == kI4 && count == 1) words[0] = words[0] >> bitcast(kU32, wide_access.position % 2 * 4);
    for (int64_t i = 0; i < count; ++i) {
      const Expr value = unpack(words, element, i);
      for (const size_t access : wide_access.accesses[i]) {
        values[access] = view.layout.zero == 0 ? value : select(wide_access.mask, value, zero);
      }
    }
  }
  return values;
}

}  // namespace

Coordinates View::local(const Coordinates& at) const {
  Coordinates result = at;
  for (size_t axis = 0; axis < origin.size(); ++axis) result[axis] = at[axis] - origin[axis];
  return result;
}

Expr View::position(const Coordinates& local) const {
  if (layout.plane == 0) return dot(local, layout.strides, layout.offset) + shift;
  const int64_t width = get_vector_width(layout.element);
  Coordinates within_plane = local;
  within_plane.back() = local.back() % width;
  return dot(within_plane, layout.strides, layout.offset) + local.back() / width * layout.plane + shift;
}

int64_t View::size() const { return layout.bytes() * 8 / get_bit_width(layout.element) - layout.offset; }

Expr View::byte_offset(const Coordinates& local) const { return to_bytes(position(local), layout.element); }

View allocate_tile(KernelBuilder& builder, Layout layout, Coordinates origin) {
  layout.offset = builder.allocate_shared(layout.bytes()) * 8 / get_bit_width(layout.element);
  return {kShared, std::move(layout), std::move(origin)};
}

std::vector<Expr> unpack_vector(const Words& words, DataType element) {
  std::vector<Expr> values(get_vector_width(element));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = unpack(words, element, i);
  return values;
}

std::vector<Expr> resolve_reads(KernelBuilder& builder, std::vector<Expr> expressions,
                                const std::function<const View&(int tensor)>& get_view) {
  // Each iteration loads the reads whose coordinates contain no reads, so a gather takes two.
  while (std::ranges::any_of(expressions, &Expr::has_reads)) {
    std::vector<std::pair<int, std::vector<Expr>>> by_tensor;
    walk(expressions, [&](const Expr& subexpression) {
      if (subexpression.op() != Op::kRead || std::ranges::any_of(subexpression.args(), &Expr::has_reads)) return;
      auto entry = std::ranges::find(by_tensor, subexpression.id(), [](const auto& pair) { return pair.first; });
      if (entry == by_tensor.end()) entry = by_tensor.insert(entry, {subexpression.id(), {}});
      entry->second.push_back(subexpression);
    });
    ExprMap<Expr> loaded;
    for (const auto& [tensor, reads] : by_tensor) {
      std::vector<Coordinates> coordinates;
      coordinates.reserve(reads.size());
      for (const Expr& read : reads) coordinates.push_back(read.args());
      const std::vector<Expr> values = load_elements(builder, get_view(tensor), coordinates);
      for (size_t i = 0; i < reads.size(); ++i) loaded[reads[i].hash()] = values[i];
    }
    const auto substitute_loads = [&](this const auto& self, const Expr& expr) -> Expr {
      if (!expr.has_reads()) return expr;
      if (const auto found = loaded.find(expr.hash()); found != loaded.end()) return found->second;
      std::vector<Expr> args;
      args.reserve(expr.args().size());
      for (const Expr& arg : expr.args()) args.push_back(self(arg));
      return loaded[expr.hash()] = expr.with_args(std::move(args));
    };
    for (Expr& expr : expressions) expr = substitute_loads(expr);
  }
  return expressions;
}

void write_elements(KernelBuilder& builder, const View& view, std::span<const Write> writes) {
  const DataType element = view.layout.element;
  if (element == kI4) fail(ErrorKind::kUnsupported, "int4 is supported for constants only");
  Coalescer coalescer;
  for (size_t i = 0; i < writes.size(); ++i) {
    if (!writes[i].mask.is(0)) coalescer.add(i, view.position(writes[i].at), writes[i].mask);
  }
  for (const Coalescer::WideAccess& wide_access : coalescer.coalesce(element)) {
    std::vector<Expr> values;
    values.reserve(wide_access.accesses.size());
    for (const auto& accesses : wide_access.accesses) values.push_back(writes[accesses.back()].value);
    builder.store({view.memory, to_bytes(wide_access.position, element)},
                  static_cast<int>(get_byte_size(element, {std::ssize(values)})), pack(values, element),
                  wide_access.mask);
  }
}

bool copies_verbatim(const Layout& source, DataType element) {
  return source.element == element && source.has_vector_rows();
}

void move_vectors(KernelBuilder& builder, const View& source, DataType element, std::span<const VectorMove> moves) {
  const int64_t width = get_vector_width(element);
  const bool same_bits = copies_verbatim(source.layout, element);
  const Words zeros = pack(std::vector<Expr>(width, cast(element, source.layout.zero)), element);
  std::vector<Words> vectors;
  // Emitted last, so that their stores do not keep the loads from overlapping.
  std::vector<std::pair<std::vector<Expr>, Expr>> range_checks;
  for (const VectorMove& move : moves) {
    if (same_bits) {
      const Coordinates local = source.local(move.from);
      const Expr mask = move.in_bounds & within(local, source.layout.extents);
      const Address from{source.memory, source.byte_offset(local)};
      if (builder.get_target().async_copy) {
        // A masked copy writes zeros, so a store writes any other zero point.
        const Expr stored = source.layout.zero == 0 ? Expr::boolean(false) : ~mask;
        builder.when(move.active & ~stored,
                     [&] { builder.copy(move.to, from, source.layout.zero == 0 ? mask : Expr::boolean(true)); });
        builder.store({kShared, move.to}, kVectorBytes, zeros, move.active & stored);
        continue;
      }
      Words& words = vectors.emplace_back(builder.load(from, kVectorBytes, mask & move.active));
      for (size_t i = 0; source.layout.zero != 0 && i < words.size(); ++i) words[i] = select(mask, words[i], zeros[i]);
    } else {
      std::vector<Coordinates> coordinates(width, move.from);
      for (int64_t i = 0; i < width; ++i) coordinates[i].back() = move.from.back() + i;
      std::vector<Expr> values = load_elements(builder, source, coordinates);
      if (element == kF16 && source.check_fp16_range) range_checks.emplace_back(values, move.in_bounds & move.active);
      for (Expr& value : values) value = cast(element, value);
      Words& words = vectors.emplace_back(pack(values, element));
      for (size_t i = 0; i < words.size(); ++i) words[i] = select(move.in_bounds, words[i], zeros[i]);
    }
  }
  for (size_t i = 0; i < vectors.size(); ++i)
    builder.store({kShared, moves[i].to}, kVectorBytes, vectors[i], moves[i].active);
  for (const auto& [values, mask] : range_checks) source.check_fp16_range(values, mask);
}

void fill_tile(KernelBuilder& builder, const View& source, const View& tile, int unroll) {
  const DataType element = tile.layout.element;
  Shape vectors = tile.layout.extents;
  vectors.back() /= get_vector_width(element);
  const int64_t count = count_elements(vectors);
  const int64_t iteration_count = ceil_div(count, builder.threads());
  const auto make_move = [&](const Expr& item) {
    Coordinates at = unflatten(item, vectors);
    at.back() = at.back() * get_vector_width(element);
    VectorMove move{tile.byte_offset(at), at};
    for (size_t axis = 0; axis < tile.origin.size(); ++axis) move.from[axis] = at[axis] + tile.origin[axis];
    return move;
  };
  if (iteration_count == 1 || (builder.get_target().async_copy && copies_verbatim(source.layout, element))) {
    const auto copy = [&](const Expr& item) { move_vectors(builder, source, element, std::vector{make_move(item)}); };
    return builder.distribute(count, builder.thread(), builder.threads(), copy, unroll);
  }
  const int64_t batch_count =
      builder.get_target().compact_code ? iteration_count : ceil_div(iteration_count, kIterationsInFlight);
  const int64_t batch_size = ceil_div(iteration_count, batch_count);
  builder.loop(batch_count, [&](const Expr& batch_index) {
    std::vector<VectorMove> moves;
    for (int64_t iteration = 0; iteration < batch_size; ++iteration) {
      const Expr item = (batch_index * batch_size + iteration) * builder.threads() + builder.thread();
      moves.push_back(make_move(min(item, count - 1)));
      moves.back().active = item < count;
    }
    move_vectors(builder, source, element, moves);
  });
}

void clear_tile(KernelBuilder& builder, const View& tile) {
  const Layout& layout = tile.layout;
  const Words zeros =
      pack(std::vector<Expr>(get_vector_width(layout.element), cast(layout.element, layout.zero)), layout.element);
  const int64_t start = get_byte_size(layout.element, {layout.offset});
  builder.distribute(
      ceil_div(layout.bytes() - start, kVectorBytes), builder.thread(), builder.threads(),
      [&](const Expr& item) { builder.store({kShared, item * kVectorBytes + start}, kVectorBytes, zeros); });
}

}  // namespace tflare
