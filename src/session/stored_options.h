// The options that change results, which a .tflare file stores as keys and values of `Settings::set`. The precision is
// not among them: it has a field in the file's header.
#pragma once

#include <vector>

#include "session/model_data.h"
#include "session/settings.h"

namespace tflare {

/// Omits options whose value is empty, so a release that lacks an option opens every file that does not use it.
std::vector<StoredOption> get_stored_options(const Options& options);

/// Throws kUnsupported for a key or value that this release does not know: ignoring it would change results.
void validate_stored_options(const std::vector<StoredOption>& stored_options);

/// Returns `settings` with the model's stored options set.
Settings apply_stored_options(Settings settings, const Model::Data& model);
/// Returns the settings that the model runs with if the user gives none.
Settings get_default_settings(const Model::Data& model);

/// Implements `Options::inherit_stored`.
Options inherit_stored_options(Options options, const Model::Data& model);

}  // namespace tflare
