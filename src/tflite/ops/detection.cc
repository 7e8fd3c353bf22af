// Greedy non-maximum suppression, unrolled: each step selects the best remaining box, and rescores the others.
#include <algorithm>
#include <array>

#include "tflite/lowering/op_table.h"
#include "tflite/ops/sort.h"
#include "tflite/reader/flex_map.h"

namespace tflare::tflite {
namespace {

using enum DataType;

constexpr int64_t kMaxSelectedBoxes = 4096;
/// The sort key of a box that is suppressed, below the score threshold or already selected.
constexpr int32_t kSuppressedKey = INT32_MIN;

/// Top, left, bottom, right.
using Box = std::array<Expr, 4>;

Box read_box(const Value& boxes, const Expr& i) {
  return {boxes.number({i, 0}), boxes.number({i, 1}), boxes.number({i, 2}), boxes.number({i, 3})};
}

/// Intersection over union.
Expr compute_iou(const Box& a, const Box& b) {
  const auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const auto get_overlap_length = [&](int axis) {
    return max(min(a.at(axis + 2), b.at(axis + 2)) - max(a.at(axis), b.at(axis)), 0);
  };
  const Expr intersection = get_overlap_length(0) * get_overlap_length(1);
  return select((area(a) > 0) & (area(b) > 0), intersection / (area(a) + area(b) - intersection), 0);
}

/// The boxes selected in each row, in selection order: [rows, steps].
struct SelectedBoxes {
  Value packed;
  int64_t box_count = 0;

  Expr get_key(const Coordinates& at) const { return cast(kI32, packed.stored(at) >> 32); }
  Expr is_valid(const Coordinates& at) const { return within(at, packed.shape) & (get_key(at) > kSuppressedKey); }
  Expr get_box_index(const Coordinates& at) const { return unpack_index(packed.stored(at), box_count); }
  Expr get_score(const Coordinates& at) const { return select(is_valid(at), sort_key_to_float(get_key(at)), 0); }
};

/// `keys` [rows, boxes] are scores as sort keys. `rescore` returns a box's new key, from its old key and its IoU with
/// the selected box.
SelectedBoxes suppress_boxes(Value keys, const Value& boxes, int64_t max_output_size,
                             const std::function<Expr(const Expr&, const Expr&)>& rescore) {
  Graph& graph = *keys.graph;
  const int64_t box_count = keys.shape[1];
  const int64_t step_count = std::clamp<int64_t>(std::min(max_output_size, box_count), 1, kMaxSelectedBoxes + 1);
  require_supported(step_count <= kMaxSelectedBoxes,
                    "selecting more than {} boxes is not supported: max_output_size={} and box_count={}",
                    kMaxSelectedBoxes, max_output_size, box_count);
  std::vector<TensorId> selected_ids;
  while (true) {
    const auto term = [&](const Coordinates& at, const Coordinates& over) {
      return cast(kI64, keys.stored({at[0], over[0]})) << 32 | cast(kI64, pack_key_and_index(0, over[0], box_count));
    };
    const SelectedBoxes best{compute(graph, {keys.shape[0], 1}, ReduceOp::kMax, {box_count}, term), box_count};
    selected_ids.push_back(best.packed.id);
    if (std::ssize(selected_ids) == step_count) return {{graph, graph.concat(selected_ids, 1)}, box_count};
    keys = compute(graph, keys.shape, [&](const Coordinates& at) {
      const Expr best_index = best.get_box_index({at[0], 0});
      const Expr key = keys.stored(at);
      return select(equal(at[1], best_index) | equal(key, kSuppressedKey), kSuppressedKey,
                    rescore(key, compute_iou(read_box(boxes, best_index), read_box(boxes, at[1]))));
    });
  }
}

Value count_valid(Graph& graph, const Shape& shape, int64_t slot_count,
                  const std::function<Expr(const Expr&)>& is_valid) {
  return compute(graph, shape, ReduceOp::kSum, {slot_count},
                 [&](const Coordinates&, const Coordinates& over) { return cast(kI32, is_valid(over[0])); });
}

void lower_non_max_suppression(OpContext& c) {
  const Value corners = c.float_input(0, 2);
  const Value scores = c.float_input(1, 1);
  require_shape(corners, {scores.count(), 4}, "boxes");
  const int64_t max_output_size = c.integer(2);
  require(max_output_size >= 0, "max_output_size is {}; expected at least 0", max_output_size);
  const bool is_soft_nms = c.op.code == Builtin::NON_MAX_SUPPRESSION_V5;
  const Expr iou_threshold = c.float_input(3, 0).number({});
  const Expr score_threshold = c.float_input(4, 0).number({});
  const Expr sigma = is_soft_nms ? c.float_input(5, 0).number({}) : 0.0F;

  const Value boxes = compute(c.graph, corners.shape, [&](const Coordinates& at) {
    const Expr a = corners.number({at[0], at[1] % 2});
    const Expr b = corners.number({at[0], at[1] % 2 + 2});
    return select(at[1] < 2, min(a, b), max(a, b));
  });
  const auto score_to_key = [&](const Expr& score) {
    return select(score > score_threshold, to_sort_key(score), kSuppressedKey);
  };
  const Value keys = compute(c.graph, {1, scores.count()},
                             [&](const Coordinates& at) { return score_to_key(scores.number({at[1]})); });
  const SelectedBoxes selected = suppress_boxes(keys, boxes, max_output_size, [&](const Expr& key, const Expr& iou) {
    const Expr decayed = sort_key_to_float(key) * call(Op::kExp, -0.5F / sigma * iou * iou);
    return select(iou >= iou_threshold, kSuppressedKey, select((sigma > 0) & (iou > 0), score_to_key(decayed), key));
  });

  const auto is_valid = [&](const Expr& i) { return selected.is_valid({0, i}); };
  c.set_output(0, compute(c.graph, {max_output_size}, [&](const Coordinates& at) {
                 return select(is_valid(at[0]), selected.get_box_index({0, at[0]}), 0);
               }));
  if (is_soft_nms)
    c.set_output(
        1, compute(c.graph, {max_output_size}, [&](const Coordinates& at) { return selected.get_score({0, at[0]}); }));
  c.set_output(is_soft_nms ? 2 : 1, count_valid(c.graph, {}, max_output_size, is_valid));
}

/// Decodes boxes from anchors, suppresses them, and writes the detections.
class DetectionPostProcess {
 public:
  explicit DetectionPostProcess(OpContext& c)
      : c_(c),
        options_(c.op.custom_options),
        scores_(c.input(1, 3)),
        anchor_count_(scores_.shape[1]),
        class_count_(options_.get_integer("num_classes")),
        max_detections_(options_.get_integer("max_detections")),
        max_classes_per_detection_(options_.get_integer("max_classes_per_detection")),
        boxes_(decode_boxes()) {
    require(
        scores_.is_real() && scores_.shape[0] == 1 && class_count_ > 0 && class_count_ <= scores_.shape[2],
        "scores is {} {} and num_classes={}; expected a float or quantized [1, anchors, n] with 1 <= num_classes <= n",
        scores_.type, scores_.shape, class_count_);
    require(max_detections_ >= 0 && max_classes_per_detection_ > 0,
            "max_detections={} and max_classes_per_detection={}; expected at least 0 and at least 1", max_detections_,
            max_classes_per_detection_);
  }

  void lower() { options_.get_number("use_regular_nms", 0) != 0 ? suppress_per_class() : suppress_best_scores(); }

 private:
  struct Detection {
    Expr is_valid;
    Expr box;
    Expr label;
  };

  Value decode_boxes() const {
    const Value box_encodings = c_.input(0, 3);
    const Value anchors = c_.input(2);
    require(box_encodings.is_real() && anchors.is_real(),
            "box_encodings has type {} and anchors has type {}; expected float or quantized tensors",
            box_encodings.type, anchors.type);
    require(box_encodings.shape[0] == 1 && box_encodings.shape[1] == anchor_count_ && box_encodings.shape[2] >= 4,
            "box_encodings has shape {}; expected [1, {}, n] with n >= 4", box_encodings.shape, anchor_count_);
    require_shape(anchors, {anchor_count_, 4}, "anchors");
    return compute(c_.graph, anchors.shape, [&](const Coordinates& at) {
      const Expr axis = at[1] % 2;
      const auto read_scaled_encoding = [&](int first, const char* y_scale_key, const char* x_scale_key) {
        return box_encodings.number({0, at[0], first + axis}) /
               select(equal(axis, 0), options_.get_real(y_scale_key), options_.get_real(x_scale_key));
      };
      const Expr size = anchors.number({at[0], 2 + axis});
      const Expr center = read_scaled_encoding(0, "y_scale", "x_scale") * size + anchors.number({at[0], axis});
      return center +
             select(at[1] < 2, -0.5F, 0.5F) * call(Op::kExp, read_scaled_encoding(2, "h_scale", "w_scale")) * size;
    });
  }

  /// Any columns before the classes are background classes.
  Coordinates get_score_coordinates(const Expr& box, const Expr& label) const {
    return {0, box, label + (scores_.shape[2] - class_count_)};
  }
  Expr get_score(const Expr& box, const Expr& label) const { return scores_.number(get_score_coordinates(box, label)); }

  SelectedBoxes select_boxes(int64_t row_count, int64_t max_output_size,
                             const Graph::ElementFunction& score_function) const {
    const Value keys = compute(c_.graph, {row_count, anchor_count_}, [&](const Coordinates& at) {
      return select(score_function(at) >= options_.get_real("nms_score_threshold"), to_sort_key(score_function(at)),
                    kSuppressedKey);
    });
    return suppress_boxes(keys, boxes_, max_output_size, [&](const Expr& key, const Expr& iou) {
      return select(iou > options_.get_real("nms_iou_threshold"), kSuppressedKey, key);
    });
  }

  void suppress_best_scores() {
    const Value best =
        compute(c_.graph, {1, anchor_count_}, ReduceOp::kMax, {class_count_},
                [&](const Coordinates& at, const Coordinates& over) { return get_score(at[1], over[0]); });
    const SelectedBoxes selected =
        select_boxes(1, max_detections_, [&](const Coordinates& at) { return best.number(at); });
    const Value keys = compute(c_.graph, {selected.packed.shape[1], class_count_}, [&](const Coordinates& at) {
      return to_sort_key(scores_.stored(get_score_coordinates(selected.get_box_index({0, at[0]}), at[1])));
    });
    const Value labels = argsort_descending(keys, std::min(max_classes_per_detection_, class_count_));
    write_outputs([&](const Expr& i) { return selected.is_valid({0, i}); },
                  [&](const Expr& slot) -> Detection {
                    const Coordinates at = {slot / max_classes_per_detection_, slot % max_classes_per_detection_};
                    return {selected.is_valid({0, at[0]}) & (at[1] < class_count_), selected.get_box_index({0, at[0]}),
                            labels.stored(at)};
                  });
  }

  void suppress_per_class() {
    constexpr int kDefaultDetectionsPerClass = 100;
    const int64_t detections_per_class = options_.get_integer("detections_per_class", kDefaultDetectionsPerClass);
    require(detections_per_class > 0, "detections_per_class is {}; expected at least 1", detections_per_class);
    const SelectedBoxes selected = select_boxes(class_count_, std::min(detections_per_class, max_detections_),
                                                [&](const Coordinates& at) { return get_score(at[1], at[0]); });
    const Shape& shape = selected.packed.shape;
    const Value keys = compute(c_.graph, {1, count_elements(shape)},
                               [&](const Coordinates& at) { return selected.get_key(unflatten(at[1], shape)); });
    const Value order = argsort_descending(keys, std::min(max_detections_, keys.count()));
    const auto detection = [&](const Expr& slot) -> Detection {
      const Coordinates at = unflatten(order.stored({0, slot}), shape);
      return {(slot < order.count()) & selected.is_valid(at), selected.get_box_index(at), at[0]};
    };
    write_outputs([&](const Expr& i) { return detection(i).is_valid; }, detection);
  }

  void write_outputs(const std::function<Expr(const Expr&)>& is_counted,
                     const std::function<Detection(const Expr&)>& detection) {
    const Shape output_shape = {1, max_detections_ * max_classes_per_detection_};
    const auto write_output = [&](int i, const Shape& shape,
                                  const std::function<Expr(const Detection&, const Coordinates&)>& field) {
      c_.map_output(
          shape,
          [&](const Coordinates& at) {
            const Detection entry = detection(at[1]);
            return select(entry.is_valid, field(entry, at), 0);
          },
          i);
    };
    write_output(0, concat(output_shape, {4}),
                 [&](const Detection& entry, const Coordinates& at) { return boxes_.number({entry.box, at[2]}); });
    write_output(1, output_shape, [](const Detection& entry, const Coordinates&) { return entry.label; });
    write_output(2, output_shape,
                 [&](const Detection& entry, const Coordinates&) { return get_score(entry.box, entry.label); });
    c_.set_output(3, convert(count_valid(c_.graph, {1}, max_detections_, is_counted), c_.output(3)));
  }

  OpContext& c_;
  FlexMap options_;
  Value scores_;
  int64_t anchor_count_;
  int64_t class_count_;
  int64_t max_detections_;
  int64_t max_classes_per_detection_;
  Value boxes_;
};

}  // namespace

OpRows get_detection_ops() {
  constexpr std::string_view kSuppressionNote =
      "Two steps for each box that may be selected, for up to 4,096 boxes. Unused outputs are zero. An empty box is "
      "selected once, where the CPU repeats it.";
  return {
      {Builtin::NON_MAX_SUPPRESSION_V4, lower_non_max_suppression, kSuppressionNote},
      {Builtin::NON_MAX_SUPPRESSION_V5, lower_non_max_suppression, kSuppressionNote},
      {"TFLite_Detection_PostProcess", [](OpContext& c) { DetectionPostProcess(c).lower(); }, kSuppressionNote},
  };
}

}  // namespace tflare::tflite
