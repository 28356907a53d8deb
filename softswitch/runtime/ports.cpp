#include "ports.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <system_error>

namespace softswitch {
namespace {

// Frames from one port before the next has its turn.
constexpr size_t kTurn = 8;

// Room for a report on every slot, twice. Beyond it the controller is not listening.
constexpr size_t kMostPacketsIn = 8192;

}  // namespace

Ports::Ports(const std::map<uint32_t, std::string>& interfaces, uint32_t cpu_port, int send_buffer)
    : cpu_port_(cpu_port) {
  for (const auto& [port, name] : interfaces) interfaces_.try_emplace(port, name, send_buffer);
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

void Ports::packet_out(const uint8_t* frame, size_t size) { process(cpu_port_, frame, size); }

std::optional<std::vector<uint8_t>> Ports::packet_in(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (!arrived_.wait_for(lock, patience, [this] { return !packets_in_.empty(); })) return {};
  std::vector<uint8_t> frame = std::move(packets_in_.front());
  packets_in_.pop_front();
  return frame;
}

void Ports::run() {
  std::vector<pollfd> polled;
  polled.reserve(interfaces_.size() + 1);
  for (const auto& entry : interfaces_) polled.push_back({entry.second.fd(), POLLIN, 0});
  polled.push_back({stop_, POLLIN, 0});

  while (polled.back().revents == 0) {
    if (poll(polled.data(), polled.size(), -1) < 0) continue;
    const pollfd* event = polled.data();
    for (auto& entry : interfaces_) {
      if (((event++)->revents & POLLERR) != 0) entry.second.clear_error();
      entry.second.receive(
          kTurn, [&](const uint8_t* frame, size_t size) { process(entry.first, frame, size); });
    }
  }
}

void Ports::process(uint32_t port, const uint8_t* frame, size_t size) {
  const std::shared_ptr<Pipeline> pipeline = std::atomic_load(&pipeline_);
  if (!pipeline) return;
  pipeline->with_device([&](Device& device) {
    const auto uptime = std::chrono::steady_clock::now() - started_;
    device.process(port, frame, size, uptime / std::chrono::microseconds(1), *this);
  });
}

void Ports::emit(uint32_t port, const uint8_t* frame, size_t size) {
  if (const auto found = interfaces_.find(port); found != interfaces_.end()) {
    found->second.send(frame, size);
  } else if (port == cpu_port_) {
    const std::lock_guard lock(mutex_);
    if (packets_in_.size() < kMostPacketsIn) packets_in_.emplace_back(frame, frame + size);
    arrived_.notify_one();
  }
}

}  // namespace softswitch
