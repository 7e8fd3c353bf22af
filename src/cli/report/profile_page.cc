#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "cli/report/describe.h"
#include "cli/report/profile_report.h"

namespace tflare::cli {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 14px system-ui, sans-serif; font-variant-numeric: tabular-nums }
body { max-width: 76rem; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin: 0 }
h2 { font-size: 1rem; margin: 0 }
p, table { margin: .3rem 0 }
th, td { padding: 0 1.5rem 0 0; text-align: left; vertical-align: top }
th { font-weight: normal; white-space: nowrap }
@media (min-width: 60rem) { td + td { white-space: nowrap } }
header { position: sticky; top: 0; padding: 1rem 0 .5rem; background: Canvas }
nav { display: flex; height: 2.4rem }
nav a { flex-basis: 0; min-width: 0; overflow: hidden; container-type: inline-size; color: white; background: #2b6cb0;
        box-shadow: inset -1px 0 #fff9; font-size: 11px; line-height: 2.4rem; text-align: center; text-decoration: none }
@container (max-width: 24px) { nav span { visibility: hidden } }
nav a:hover, nav a:focus { background: #c05621 }
.axis { display: flex; justify-content: space-between }
.axis, .statistics, th { opacity: .7 }
section { display: grid; grid-template-columns: 12rem minmax(0, 1fr); gap: 1rem; padding: .5rem;
          border-top: 1px solid #8884; scroll-margin-top: 5.5rem }
section:target { background: #c0562122 }
section p { margin: 0 0 .2rem }
.bar { height: .5rem; background: #2b6cb0 }
summary { cursor: pointer }
pre { max-height: 32rem; overflow: auto; padding: .5rem; background: #8882; font-size: 12px }
@media (max-width: 40rem) { section { display: block } }
</style>
)";

std::string escape_html(std::string_view text) {
  std::string result;
  for (const char c : text) {
    result += std::string_view("<>&\"'").contains(c) ? format("&#{};", int{c}) : std::string(1, c);
  }
  return result;
}

std::string format_tensor_row(std::string_view heading, const tflite::Tensor& tensor) {
  return format("<tr><th>{}<td>{}<td>{}\n", escape_html(heading), escape_html(tensor.name),
                describe_type(tensor, to_string(get_declared_shape(tensor))));
}

class Page {
 public:
  explicit Page(const ProfileReport& report)
      : report_(report),
        total_us_(std::reduce(report.launch_us.begin(), report.launch_us.end())),
        first_launches_(find_first_launches(report.plan)) {
    for (const double us : report.launch_us) max_launch_us_ = std::max(max_launch_us_, us);
    const std::vector<tflite::Operator>& ops = report.subgraph.operators;
    for (size_t i = 0; i < ops.size(); ++i) ops_[format("{} {}", i, tflite::get_name(ops[i]))] = &ops[i];
  }

  std::string format_page() const {
    std::string page = format("{0}<title>{1}</title><h1>{1}</h1>\n<p>{2}.\n<table>\n", kHead,
                              escape_html(report_.model), escape_html(report_.format_summary()));
    for (const int32_t index : report_.subgraph.inputs)
      page += format_tensor_row("input", report_.subgraph.tensors[index]);
    for (const int32_t index : report_.subgraph.outputs)
      page += format_tensor_row("output", report_.subgraph.tensors[index]);
    page += "</table>\n" + format_timeline();
    for (size_t i = 0; i < report_.launch_us.size(); ++i) page += format_section(i);
    return page;
  }

 private:
  std::string format_timeline() const {
    std::string bars;
    for (size_t i = 0; i < report_.launch_us.size(); ++i) {
      const double us = report_.launch_us[i];
      bars += format("<a href=\"#k{0}\" style=\"flex-grow: {1:.0f}\" title=\"{2:.2f} us: {3}\"><span>{0}</span></a>\n",
                     i, us * 1000, us, escape_html(join(report_.plan.launches[i].ops)));
    }
    return format("<header><nav>\n{}</nav><div class=axis><span>0</span><span>{:.1f} us</span></div></header>\n", bars,
                  total_us_);
  }

  std::string format_section(size_t i) const {
    const Launch& launch = report_.plan.launches[i];
    const double us = report_.launch_us[i];
    const auto get_percentage = [&](double reference_us) { return reference_us > 0 ? 100 * us / reference_us : 0; };
    std::string text = format("<section id=k{0}><div><h2>Kernel {0}</h2><p>{1:.2f} us, {2:.1f}%</p>", i, us,
                              get_percentage(total_us_));
    text += format("<div class=bar style=\"width: {:.1f}%\"></div></div>\n", get_percentage(max_launch_us_));
    text += format("<div><p>{}<p class=statistics>{}; {:.1f} KB, {:.2f} MFLOP</p>\n", escape_html(join(launch.ops)),
                   escape_html(launch.schedule), static_cast<double>(launch.bytes) / 1e3,
                   static_cast<double>(launch.flops) / 1e6);
    return text + format("<details><summary>Tensors and source</summary>\n{}{}</details></div></section>\n",
                         format_output_table(launch), format_source(i));
  }

  /// Lists the output tensors of the launch's ops, under the model's names.
  std::string format_output_table(const Launch& launch) const {
    std::string rows;
    for (const std::string& label : launch.ops) {
      const auto op = ops_.find(label);
      if (op == ops_.end()) continue;
      for (const int32_t output : op->second->outputs)
        rows += format_tensor_row(label, report_.subgraph.tensors[output]);
    }
    return format("<table>\n{}</table>\n", rows);
  }

  std::string format_source(size_t i) const {
    if (first_launches_[i] < i)
      return format("<p>Runs the source of <a href=\"#k{0}\">kernel {0}</a>.</p>", first_launches_[i]);
    const Kernel& kernel = report_.kernels[report_.plan.launches[i].kernel];
    return format("<pre>{}</pre>", escape_html(report_.device.device->get_source(kernel)));
  }

  const ProfileReport& report_;
  double total_us_;
  double max_launch_us_ = 0;
  std::vector<size_t> first_launches_;
  /// By their label in Launch::ops.
  std::map<std::string, const tflite::Operator*> ops_;
};

}  // namespace

std::string format_profile_page(const ProfileReport& report) { return Page(report).format_page(); }

}  // namespace tflare::cli
