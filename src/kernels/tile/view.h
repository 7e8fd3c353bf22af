// Typed access to tensors by their logical coordinates.
//
// Kernels ask for scalars, many at a time. Those that the index algebra proves adjacent, aligned and equally masked
// become one wide access, and equal ones become one: that is all the vectorizing, and all the reuse in a sliding
// window.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/builder.h"
#include "ir/layout.h"

namespace tflare {

/// A tensor, or a tile of one, as a kernel sees it.
struct View {
  int memory = kShared;
  Layout layout = {};
  /// The logical coordinates of the layout's first element; empty for zeros.
  Coordinates origin = {};
  /// Elements to add to the layout's offset.
  Expr shift = 0;
  /// If set, called with the fp32 elements that a move converts to fp16, and the move's mask.
  std::function<void(std::span<const Expr> values, const Expr& mask)> check_fp16_range = {};

  Coordinates local(const Coordinates& at) const;
  /// The offset in elements of coordinates that are already local.
  Expr position(const Coordinates& local) const;
  Expr byte_offset(const Coordinates& local) const;
  /// The elements that it occupies, gaps included.
  int64_t size() const;
};

/// Reserves shared memory for `layout`.
View allocate_tile(KernelBuilder& builder, Layout layout, Coordinates origin = {});

/// The elements that the four words of a vector hold.
std::vector<Expr> unpack_vector(const KernelBuilder::Words& words, DataType element);

/// Returns `expressions` with each read replaced by a load. Reads outside a view give its zero.
std::vector<Expr> resolve_reads(KernelBuilder& builder, std::vector<Expr> expressions,
                                const std::function<const View&(int tensor)>& get_view);

struct Write {
  /// Local, and inside the view where `mask` holds.
  Coordinates at;
  Expr value;
  Expr mask;
};
void write_elements(KernelBuilder& builder, const View& view, std::span<const Write> writes);

/// One vector of shared memory to fill with the elements of a view from logical coordinates `from` on.
struct VectorMove {
  Expr to;
  Coordinates from;
  /// Where false, the vector is filled with zeros.
  Expr in_bounds = Expr::boolean(true);
  /// Where false, nothing is written.
  Expr active = Expr::boolean(true);
};

/// Whether moves from this layout are plain copies, which can be asynchronous.
bool copies_verbatim(const Layout& source, DataType element);

/// Converts to `element` while moving. The moves are complete after `await_copies`.
void move_vectors(KernelBuilder& builder, const View& source, DataType element, std::span<const VectorMove> moves);

/// The whole work group copies the part of `source` that `tile` covers. The tile's rows are whole vectors.
void fill_tile(KernelBuilder& builder, const View& source, const View& tile, int unroll = 2);

/// The whole work group sets a tile to its zero.
void clear_tile(KernelBuilder& builder, const View& tile);

}  // namespace tflare
