#include "session/stored_options.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace tflare {
namespace {

// Each returns the text that `Settings::set` parses.
std::string format_value(const std::string& value) { return value; }
std::string format_value(bool value) { return value ? "true" : "false"; }
std::string format_value(const std::vector<std::string>& values) { return join(values); }
std::string format_value(Rounding value) { return std::string(get_name(value)); }

struct OptionField {
  std::string_view key;
  std::string (*format)(const Options& options);
  void (*copy)(const Options& source, Options& destination);
};

template <auto kMember>
constexpr OptionField make_field(std::string_view key) {
  return {key, [](const Options& options) { return format_value(options.*kMember); },
          [](const Options& source, Options& destination) { destination.*kMember = source.*kMember; }};
}

/// A new row needs no new format version. Fusion, target and storage select kernels, which round differently.
constexpr std::array kStoredFields = {
    make_field<&Options::rounding>("rounding"), make_field<&Options::fusion>("fusion"),
    make_field<&Options::target>("target"),     make_field<&Options::storage>("storage"),
    make_field<&Options::fp32_ops>("fp32_ops"),
};

}  // namespace

std::vector<StoredOption> get_stored_options(const Options& options) {
  std::vector<StoredOption> stored_options;
  for (const OptionField& field : kStoredFields) {
    std::string value = field.format(options);
    if (!value.empty()) stored_options.push_back({std::string(field.key), std::move(value)});
  }
  return stored_options;
}

void validate_stored_options(const std::vector<StoredOption>& stored_options) {
  for (const auto& [key, value] : stored_options) {
    try {
      if (!std::ranges::contains(kStoredFields, key, &OptionField::key)) {
        fail(ErrorKind::kUnsupported, "unknown option '{}'", key);
      }
      Settings().set(key, value);
    } catch (const Error& error) {
      fail(ErrorKind::kUnsupported, "the compiled model needs a newer tflare: {}", error.what());
    }
  }
}

Settings apply_stored_options(Settings settings, const Model::Data& model) {
  for (const auto& [key, value] : model.stored_options) settings.set(key, value);
  return settings;
}

Settings get_default_settings(const Model::Data& model) {
  return apply_stored_options(Settings::from_precision(model.precision), model);
}

Options inherit_stored_options(Options options, const Model::Data& model) {
  if (!options.inherit_stored) return options;
  const Options defaults;
  const Options stored = get_default_settings(model).options();
  for (const OptionField& field : kStoredFields) {
    if (field.format(options) == field.format(defaults)) field.copy(stored, options);
  }
  return options;
}

}  // namespace tflare
