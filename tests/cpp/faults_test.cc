// A device whose calls fail on demand, under the same Session that Runners and the delegate use.
#include <gmock/gmock.h>

#include <atomic>

#include "base/error.h"
#include "session/session.h"
#include "small_model.h"

namespace tflare {
namespace {

struct Faults {
  /// Counts a device call, and throws if its index is `failing_call_index`.
  void count_call(std::string_view operation) {
    const int call_index = call_count++;
    if (call_index == failing_call_index || (is_lost && call_index > failing_call_index))
      fail(ErrorKind::kDevice, "could not {}", operation);
  }

  int failing_call_index = -1;
  /// All later calls fail too.
  bool is_lost = false;
  int max_threads = INT32_MAX;
  std::atomic<int> call_count = 0;
  /// Held by each resource.
  std::shared_ptr<int> token = std::make_shared<int>();
};

template <typename Base>
struct Tracked : Base {
  Tracked(const Faults& faults, std::unique_ptr<Base> inner) : token(faults.token), inner(std::move(inner)) {}
  std::shared_ptr<int> token;
  std::unique_ptr<Base> inner;
};

struct TrackedHostBuffer final : Tracked<HostBuffer> {
  using Tracked::Tracked;
  std::span<std::byte> bytes() override { return inner->bytes(); }
};

BufferRange unwrap(BufferRange range) {
  range.buffer = static_cast<Tracked<Buffer>*>(range.buffer)->inner.get();
  return range;
}

class FaultyQueue final : public Tracked<Queue> {
 public:
  FaultyQueue(Faults& faults, std::unique_ptr<Queue> queue) : Tracked(faults, std::move(queue)), faults_(faults) {}

  std::unique_ptr<Recording> record(std::span<const Command> commands) override {
    faults_.count_call("record");
    std::vector<Command> unwrapped(commands.begin(), commands.end());
    for (Command& entry : unwrapped) {
      std::visit(
          Overloaded{[](command::Dispatch& c) { std::ranges::transform(c.bindings, c.bindings.begin(), unwrap); },
                     [](command::Upload& c) { c.to = unwrap(c.to); },
                     [](command::Download& c) { c.from = unwrap(c.from); },
                     [](command::Copy& c) { c = {unwrap(c.from), unwrap(c.to)}; }},
          entry);
    }
    return std::make_unique<Tracked<Recording>>(faults_, inner->record(unwrapped));
  }
  void submit(Recording& recording) override {
    faults_.count_call("launch");
    inner->submit(*static_cast<Tracked<Recording>&>(recording).inner);
  }
  void wait() override { faults_.count_call("wait"); }
  void write(const BufferRange& to, const std::byte* from) override {
    faults_.count_call("write");
    inner->write(unwrap(to), from);
  }
  void read(const BufferRange& from, std::byte* to) override {
    faults_.count_call("read");
    inner->read(unwrap(from), to);
  }

 private:
  Faults& faults_;
};

class FaultyDevice final : public Device {
 public:
  explicit FaultyDevice(Faults& faults) : faults_(faults) {}

  const Target& get_target() const override { return inner_->get_target(); }
  std::string get_source(const Kernel& kernel) const override { return inner_->get_source(kernel); }
  std::vector<std::shared_ptr<const Program>> compile(std::span<const Kernel> kernels) override {
    faults_.count_call("compile");
    for (const Kernel& kernel : kernels) {
      if (kernel.threads > faults_.max_threads) fail(ErrorKind::kUnsupported, "a kernel is too large");
    }
    std::vector<std::shared_ptr<const Program>> programs = inner_->compile(kernels);
    for (auto& program : programs) program = {program.get(), [program, token = faults_.token](const Program*) {}};
    return programs;
  }
  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    faults_.count_call("allocate");
    return std::make_unique<Tracked<Buffer>>(faults_, inner_->allocate(bytes));
  }
  std::unique_ptr<HostBuffer> allocate_host(int64_t bytes) override {
    faults_.count_call("pin");
    return std::make_unique<TrackedHostBuffer>(faults_, inner_->allocate_host(bytes));
  }
  std::unique_ptr<Queue> make_queue() override {
    faults_.count_call("make a queue");
    return std::make_unique<FaultyQueue>(faults_, inner_->make_queue());
  }

 private:
  Faults& faults_;
  std::shared_ptr<Device> inner_ = open_device("emulator", 0, "adreno").device;
};

std::shared_ptr<Session> create_session(Faults& faults) {
  return Session::create(make_small_model().data(), {.fusion = false},
                         {.device = std::make_shared<FaultyDevice>(faults)});
}

std::vector<float> compute_features(Session& session) {
  const Arrays inputs = make_small_inputs();
  Arrays outputs = {std::vector<float>(size_t{35} * 17 * 3), inputs[0]};
  const Shape shape = make_small_model().inputs()[0].shape;
  session.run(*session.get_instance(0, {shape, shape}), std::array<const void*, 2>{inputs[0].data(), inputs[1].data()},
              std::array<void*, 2>{outputs[0].data(), outputs[1].data()});
  return outputs[0];
}

TEST(FaultsTest, EachFailingCallThrowsAndLeaksNothing) {
  Faults no_faults;
  const std::vector<float> expected = compute_features(*create_session(no_faults));
  ASSERT_GT(no_faults.call_count, 10);
  for (int iteration = 0; iteration < 2 * no_faults.call_count; ++iteration) {
    SCOPED_TRACE(iteration);
    Faults faults = {.failing_call_index = iteration / 2, .is_lost = iteration % 2 == 1};
    std::shared_ptr<Session> session;
    EXPECT_THAT([&] { compute_features(*(session = create_session(faults))); },
                testing::ThrowsMessage<Error>(testing::StartsWith("could not ")));
    if (session && !faults.is_lost) {
      EXPECT_TRUE(compute_features(*session) == expected) << "a transient fault must leave the session usable";
    }
    session = nullptr;
    EXPECT_EQ(faults.token.use_count(), 1);
  }
}

TEST(FaultsTest, RejectedKernelsAreReplannedWithFewerThreads) {
  Faults no_faults;
  Faults small = {.max_threads = 32};
  EXPECT_THAT(compute_features(*create_session(small)),
              testing::Pointwise(testing::FloatNear(1e-4), compute_features(*create_session(no_faults))));
  EXPECT_GT(small.call_count, no_faults.call_count);
  Faults tiny = {.max_threads = 16};
  EXPECT_THAT([&] { compute_features(*create_session(tiny)); }, testing::ThrowsMessage<Error>("a kernel is too large"));
}

}  // namespace
}  // namespace tflare
