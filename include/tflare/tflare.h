// All of tflare's C++ API. Failures throw tflare::Error.
#pragma once

#include "tflare/compile.h"
#include "tflare/custom_op.h"
#include "tflare/error.h"
#include "tflare/gpu_run.h"
#include "tflare/language_model.h"
#include "tflare/model.h"
#include "tflare/options.h"
#include "tflare/runner.h"
#include "tflare/tensor.h"
#include "tflare/types.h"
