#include <map>

#include "cache/store.h"
#include "cli/subcommand.h"

namespace tflare::cli {
namespace {

std::string describe_entries(const std::vector<Store::Entry>& entries) {
  int64_t bytes = 0;
  for (const Store::Entry& entry : entries) bytes += entry.bytes;
  return format("{} {}, {:.1f} MB", entries.size(), entries.size() == 1 ? "entry" : "entries",
                static_cast<double>(bytes) / 1e6);
}

class Cache : public Subcommand {
  void declare(std::vector<Flag>& flags) override {
    flags.push_back({"--clear", &clear_, "Remove the entries; other files stay"});
    flags.push_back({"--token", &token_, "Only the entries of this model token"});
    flags.push_back({"--cache-dir", &directory_, "Use this directory instead of $TFLARE_CACHE_DIR or ~/.cache/tflare"});
  }

  void execute() override {
    const Store store(directory_);
    if (store.get_directory().empty())
      reject("there is no cache, as neither TFLARE_CACHE_DIR nor HOME names a directory");
    std::vector<Store::Entry> entries = store.list_entries();
    std::erase_if(entries, [&](const Store::Entry& entry) {
      return !token_.empty() && entry.group != Store::get_group_name(token_);
    });
    clear_ ? remove_entries(store, entries) : print_entries(store, entries);
  }

  static void print_entries(const Store& store, const std::vector<Store::Entry>& entries) {
    print_line("path    {}", store.get_directory().string());
    print_line("limit   {} MB{}", store.get_size_limit() / 1'000'000,
               store.is_enabled() ? "" : ", so the cache is off");
    print_line("size    {}", describe_entries(entries));
    std::map<std::string, std::vector<Store::Entry>> groups;
    for (const Store::Entry& entry : entries) groups[entry.group].push_back(entry);
    groups.erase("");
    for (const auto& [group, members] : groups) print_line("token   {}: {}", group, describe_entries(members));
  }

  static void remove_entries(const Store& store, const std::vector<Store::Entry>& entries) {
    std::vector<Store::Entry> removed;
    std::vector<Store::Entry> failed;
    for (const Store::Entry& entry : entries) {
      if (Store::remove(entry)) {
        removed.push_back(entry);
      } else if (!entry.is_temporary) {
        failed.push_back(entry);
      }
    }
    print_line("removed {} from {}", describe_entries(removed), store.get_directory().string());
    if (!failed.empty())
      reject("cannot remove {}: is {} read-only?", describe_entries(failed), store.get_directory().string());
  }

  bool clear_ = false;
  std::string token_;
  std::string directory_;
};

}  // namespace

std::unique_ptr<Subcommand> make_cache() { return std::make_unique<Cache>(); }

}  // namespace tflare::cli
