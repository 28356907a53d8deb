#include <ns3/drop-tail-queue.h>
#include <ns3/node.h>
#include <ns3/point-to-point-channel.h>
#include <ns3/point-to-point-net-device.h>

#include "link.hpp"

namespace sim {
namespace {

constexpr uint16_t kIpv4 = 0x0800;
constexpr size_t kPppBytes = 2;  // the devices add them

class StockLink : public Link {
 public:
  StockLink(Node& to, uint32_t port, Shape given, Random& random) : Link(to, port, given, random) {
    const auto channel = ns3::CreateObject<ns3::PointToPointChannel>();
    channel->SetAttribute("Delay", ns3::TimeValue(ns3::TimeStep(given.delay.count())));
    for (auto& end : ends_) {
      end = ns3::CreateObject<ns3::PointToPointNetDevice>();
      ns3::CreateObject<ns3::Node>()->AddDevice(end);
      const auto queue = ns3::CreateObject<ns3::DropTailQueue<ns3::Packet>>();
      queue->SetMaxSize({ns3::QueueSizeUnit::PACKETS, ~uint32_t{0}});
      end->SetQueue(queue);
      end->Attach(channel);
    }
    ends_[1]->SetReceiveCallback(ns3::MakeCallback(&StockLink::arrive, this));
  }

 private:
  void dispatch(Packet packet) override {
    ends_[0]->SetDataRate(shape.rate);
    ends_[0]->Send(ns3::Create<ns3::Packet>(packet.size - kPppBytes), {}, kIpv4);
    sent_.push_back(std::move(packet));
  }

  // NOLINTNEXTLINE(performance-unnecessary-value-param): ns-3 fixes the signature
  bool arrive(ns3::Ptr<ns3::NetDevice>, ns3::Ptr<const ns3::Packet>, uint16_t,
              const ns3::Address&) {
    Packet packet = std::move(sent_.front());
    sent_.pop_front();
    deliver(std::move(packet));
    return true;
  }

  std::array<ns3::Ptr<ns3::PointToPointNetDevice>, 2> ends_;
  std::deque<Packet> sent_;
};

}  // namespace

std::unique_ptr<Link> stock_link(Node& to, uint32_t port, Link::Shape shape, Random& random) {
  return std::make_unique<StockLink>(to, port, shape, random);
}

}  // namespace sim
