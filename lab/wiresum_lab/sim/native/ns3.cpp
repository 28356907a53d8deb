#include <ns3/drop-tail-queue.h>
#include <ns3/node.h>
#include <ns3/point-to-point-channel.h>
#include <ns3/point-to-point-net-device.h>
#include <ns3/simulator.h>

#include "event_core.hpp"

namespace sim {
namespace {

constexpr uint16_t kIpv4 = 0x0800;
constexpr size_t kPppBytes = 2;  // the devices add them
constexpr uint64_t kEventsPerPoll = 1 << 16;

class Ns3 final : public EventCore {
 public:
  Ns3() { ns3::Simulator::SetScheduler(ns3::ObjectFactory("ns3::PriorityQueueScheduler")); }
  ~Ns3() override { ns3::Simulator::Destroy(); }

  void schedule(Time when, Action action) override {
    when = std::max(when, now);
    const ns3::Ptr<ns3::EventImpl> event(new Event(*this, when, std::move(action)), false);
    ns3::Simulator::Schedule(ns3::TimeStep((when - now).count()), event);
  }

  void run(Action poll) override {
    poll_ = std::move(poll);
    ns3::Simulator::Run();
  }

  void stop() override { ns3::Simulator::Stop(); }

  Sender point_to_point(Time delay, Action arrive) override {
    const auto channel = ns3::CreateObject<ns3::PointToPointChannel>();
    channel->SetAttribute("Delay", ns3::TimeValue(ns3::TimeStep(delay.count())));
    std::array<ns3::Ptr<ns3::PointToPointNetDevice>, 2> ends;
    for (auto& end : ends) {
      end = ns3::CreateObject<ns3::PointToPointNetDevice>();
      ns3::CreateObject<ns3::Node>()->AddDevice(end);
      const auto queue = ns3::CreateObject<ns3::DropTailQueue<ns3::Packet>>();
      queue->SetMaxSize({ns3::QueueSizeUnit::PACKETS, ~uint32_t{0}});
      end->SetQueue(queue);
      end->Attach(channel);
    }
    const auto receive = [this, arrive = std::move(arrive)](const auto&...) {
      now = Time(ns3::Simulator::Now().GetTimeStep());
      arrive();
      return true;
    };
    ends[1]->SetReceiveCallback(receive);
    return [sender = ends[0]](size_t bytes, uint64_t bits_per_second) {
      sender->SetDataRate(bits_per_second);
      sender->Send(ns3::Create<ns3::Packet>(bytes - kPppBytes), {}, kIpv4);
    };
  }

 private:
  class Event : public ns3::EventImpl {
   public:
    Event(Ns3& core, Time when, Action action)
        : core_(core), when_(when), action_(std::move(action)) {}

   private:
    void Notify() override {
      core_.now = when_;
      action_();
      if (++core_.events_ % kEventsPerPoll == 0) core_.poll_();
    }

    Ns3& core_;
    Time when_;
    Action action_;
  };

  Action poll_;
  uint64_t events_ = 0;
};

}  // namespace
}  // namespace sim

extern "C" sim::EventCore* wiresum_event_core() { return new sim::Ns3; }
