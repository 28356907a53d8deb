#include "ports.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <system_error>

namespace softswitch {
namespace {

// Frames from one port before the next has its turn.
constexpr size_t kTurn = 8;

// Each send may wake the next hop, which then takes the core. So frames leave in batches.
constexpr size_t kBatchBytes = 256 << 10;

// Room for a report on every slot, twice. Beyond it the controller is not listening.
constexpr size_t kMostPacketsIn = 8192;

}  // namespace

Ports::Ports(const std::map<uint32_t, std::string>& interfaces, uint32_t cpu_port, int send_buffer)
    : cpu_port_(cpu_port) {
  for (const auto& [port, name] : interfaces) ports_.try_emplace(port, name, send_buffer);
  batch_.reserve(kBatchBytes);
  stop_ = eventfd(0, EFD_CLOEXEC);
  if (stop_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  thread_ = std::thread([this] { run(); });
}

Ports::~Ports() {
  eventfd_write(stop_, 1);
  thread_.join();
  close(stop_);
}

void Ports::use(std::shared_ptr<Pipeline> pipeline) {
  std::atomic_store(&pipeline_, std::move(pipeline));
}

// Gives `feed` a function that takes a frame through the pipeline, and then sends what came out.
template <typename Feed>
void Ports::in_batch(Feed feed) {
  const std::shared_ptr<Pipeline> pipeline = std::atomic_load(&pipeline_);
  const std::lock_guard lock(batching_);
  feed([&](uint32_t port, const uint8_t* frame, size_t size) {
    if (!pipeline) return;
    pipeline->with_device([&](Device& device) {
      const auto uptime = std::chrono::steady_clock::now() - started_;
      device.process(port, frame, size, uptime / std::chrono::microseconds(1), *this);
    });
  });
  send_all();
}

void Ports::packet_out(const uint8_t* frame, size_t size) {
  in_batch([&](auto process) { process(cpu_port_, frame, size); });
}

std::optional<std::vector<uint8_t>> Ports::packet_in(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (!arrived_.wait_for(lock, timeout, [this] { return !packets_in_.empty(); })) return {};
  std::vector<uint8_t> frame = std::move(packets_in_.front());
  packets_in_.pop_front();
  return frame;
}

void Ports::run() {
  std::vector<pollfd> polled;
  polled.reserve(ports_.size() + 1);
  for (const auto& entry : ports_) polled.push_back({entry.second.interface.fd(), POLLIN, 0});
  polled.push_back({stop_, POLLIN, 0});

  while (polled.back().revents == 0) {
    if (poll(polled.data(), polled.size(), -1) < 0) continue;
    in_batch([&](auto process) {
      const pollfd* event = polled.data();
      for (auto& entry : ports_) {
        Interface& interface = entry.second.interface;
        if (((event++)->revents & POLLERR) != 0) interface.clear_error();
        interface.receive(
            kTurn, [&](const uint8_t* frame, size_t size) { process(entry.first, frame, size); });
      }
    });
  }
}

void Ports::send_all() {
  for (auto& [number, port] : ports_) {
    port.interface.send(port.unsent.data(), port.unsent.size());
    port.unsent.clear();
  }
  batch_.clear();
}

void Ports::emit(uint32_t port, const uint8_t* frame, size_t size) {
  if (const auto found = ports_.find(port); found != ports_.end() && size <= kBatchBytes) {
    if (batch_.size() + size > kBatchBytes) send_all();
    found->second.unsent.push_back({&*batch_.insert(batch_.end(), frame, frame + size), size});
  } else if (port == cpu_port_) {
    const std::lock_guard lock(mutex_);
    if (packets_in_.size() < kMostPacketsIn) packets_in_.emplace_back(frame, frame + size);
    arrived_.notify_one();
  }
}

}  // namespace softswitch
