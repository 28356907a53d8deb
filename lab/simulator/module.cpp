// The simulator. It builds what its commands say, and runs until it is told to stop. All that is
// decided rarely, from tables and schedules to faults, is decided in Python.
#include <dlfcn.h>
#include <ns3/object-factory.h>
#include <sys/mman.h>

#include <iostream>

#include "background.hpp"
#include "decoding.hpp"
#include "rank.hpp"
#include "switch.hpp"

namespace sim {
namespace {

using namespace words;

// Each kind of thing is numbered in the order in which it is added. Nodes are NICs, then switches.
class World {
 public:
  World();
  void obey();

 private:
  void add_nic() { nics_.emplace_back(address(), random_); }
  void add_switch() { switches_.emplace_back(factory_, clock_); }
  void add_link();
  void add_communicator();
  void add_rank();
  void add_blast();
  void add_stream();

  void set_table();
  void set_replication();
  void read_counters();
  void packet_out();
  void power();
  void clock();

  void call();
  void start();
  void pause();
  void kill() { rank().kill(); }
  void report();

  void impair();
  void lift();
  void set_rate();
  void capture();
  void write_captures();
  void read_links();
  void read_background();
  void run();

  Switch& a_switch() { return switches_.at(number()); }
  Rank& rank();

  Random random_{number()};
  bool stock_links_ = number() != 0;
  Switch::Clock clock_{address(), bytes(), words::time()};
  TransportSettings transport_{number(), number(), words::time()};
  TransportSettings others_transport_{number(), transport_.window, transport_.least_timeout};
  Communicator::Memory memory_{number(), words::time()};
  Nic::Noise noise_{real(), words::time()};
  softswitch::DeviceFactory factory_ = nullptr;
  uint8_t* buffers_ = nullptr;

  std::deque<Nic> nics_;
  std::deque<Switch> switches_;
  std::vector<std::unique_ptr<Link>> links_;
  std::deque<Communicator> communicators_;
  std::map<const Rank*, wiresum::Collective> calls_;
  std::deque<UdpFlow> blasts_;
  std::deque<TcpFlow> streams_;
  std::vector<std::function<uint64_t()>> background_;  // the bytes that each flow has delivered
  std::map<uint64_t, Effect> effects_;
  uint64_t runs_ = 0;
};

World::World() {
  const std::string path = text();
  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* factory = library != nullptr ? dlsym(library, softswitch::kDeviceFactory) : nullptr;
  if (factory == nullptr) throw std::runtime_error("cannot load the program " + path);
  factory_ = reinterpret_cast<softswitch::DeviceFactory>(factory);

  const int file = integer();
  void* memory = mmap(nullptr, number(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) throw std::runtime_error("cannot map the ranks' buffers");
  buffers_ = static_cast<uint8_t*>(memory);
}

void World::obey() {
  static const std::map<std::string, void (World::*)()> commands{
      {"add_nic", &World::add_nic},
      {"add_switch", &World::add_switch},
      {"add_link", &World::add_link},
      {"add_communicator", &World::add_communicator},
      {"add_rank", &World::add_rank},
      {"add_blast", &World::add_blast},
      {"add_stream", &World::add_stream},
      {"set_table", &World::set_table},
      {"set_replication", &World::set_replication},
      {"read_counters", &World::read_counters},
      {"packet_out", &World::packet_out},
      {"power", &World::power},
      {"clock", &World::clock},
      {"call", &World::call},
      {"start", &World::start},
      {"pause", &World::pause},
      {"kill", &World::kill},
      {"report", &World::report},
      {"impair", &World::impair},
      {"lift", &World::lift},
      {"set_rate", &World::set_rate},
      {"capture", &World::capture},
      {"write_captures", &World::write_captures},
      {"read_links", &World::read_links},
      {"read_background", &World::read_background},
      {"run", &World::run},
  };
  (this->*commands.at(text()))();
  std::fflush(stdout);
}

// A switch's links are added in the order of its ports.
void World::add_link() {
  const size_t from = number();
  const size_t to = number();
  Node& node = to < nics_.size() ? static_cast<Node&>(nics_[to]) : switches_.at(to - nics_.size());
  const uint32_t port = address();
  const Link::Shape shape{number(), words::time(), number(), words::time()};
  Link* link = links_
                   .emplace_back(stock_links_ ? stock_link(node, port, shape, random_)
                                              : std::make_unique<Link>(node, port, shape, random_))
                   .get();
  if (from < nics_.size()) {
    nics_[from].link = link;
  } else {
    switches_.at(from - nics_.size()).ports.push_back(link);
  }
}

void World::add_communicator() {
  communicators_.push_back({transport_, memory_, [] { ns3::Simulator::Stop(); }, {}});
}

// To the latest communicator.
void World::add_rank() {
  const int size = integer();
  const Rank::Endpoint endpoint{nics_.at(number()), number(), uint16_t(number()),
                                uint16_t(number())};
  const Time timeout = words::time();
  endpoint.nic.noise = noise_;
  communicators_.back().ranks.push_back(
      std::make_unique<Rank>(communicators_.back(), size, endpoint, timeout, job()));
}

void World::add_blast() {
  Nic& nic = nics_.at(number());
  const auto port = uint16_t(number());
  UdpFlow::Settings settings{activate(address), number(), number(), number()};
  const UdpFlow& blast = blasts_.emplace_back(nic, port, std::move(settings), random_);
  background_.emplace_back([&blast] { return blast.received(); });
}

void World::add_stream() {
  const auto end = [&] {
    return Transport::End{nics_.at(number()), {address(), uint16_t(number())}};
  };
  const Transport::End from = end();
  std::vector<Transport::End> destinations = activate(end);
  const TcpFlow& stream =
      streams_.emplace_back(from, std::move(destinations), number(), others_transport_, random_);
  background_.emplace_back([&stream] { return stream.received(); });
}

void World::set_table() {
  softswitch::Device& device = a_switch().device();
  softswitch::Table& table = device.tables.at(integer());
  const std::vector<softswitch::TableEntry> entries = activate(table_entry);
  table.assign(entries, action_call());
}

void World::set_replication() {
  softswitch::Device& device = a_switch().device();
  device.groups = replication();
  device.sessions = replication();
}

void World::read_counters() {
  for (const auto& [id, cells] : a_switch().device().counters) {
    for (const softswitch::Count& cell : cells) put(cell.packets);
  }
}

void World::packet_out() {
  Switch& target = a_switch();
  const uint32_t port = address();
  Bytes frame = bytes();
  const size_t size = frame.size();
  target.receive(port, {std::move(frame), size});
  put(target.to_controller.size());
  for (const Bytes& answer : std::exchange(target.to_controller, {})) put_bytes(answer);
}

void World::power() {
  Switch& target = a_switch();
  target.power(number() != 0);
}

void World::clock() {
  Switch& target = a_switch();
  target.ticking = number() != 0;
}

Rank& World::rank() {
  const Communicator& communicator = communicators_.at(number());
  return *communicator.ranks.at(number());
}

void World::call() {
  const Rank& caller = rank();
  calls_.insert_or_assign(&caller, collective(buffers_));
}

void World::start() {
  for (const auto& each : communicators_.at(number()).ranks) each->call(calls_.at(each.get()));
}

void World::pause() {
  Rank& target = rank();
  target.pause(number() != 0);
}

void World::report() {
  Rank& target = rank();
  const wiresum::Counters& c = target.counters();
  for (const Time time : {target.first_block, target.ended}) put(time);
  for (const uint64_t count :
       {c.blocks, c.repairs, c.requests, c.queries, c.collisions, c.restorations, c.discarded}) {
    put(count);
  }
  put(uint64_t(target.outcome.status));
  put(target.outcome.ranks.size());
  for (const int other : target.outcome.ranks) put(uint64_t(other));
  put(target.outcome.notes.size());
  for (const std::string& note : target.outcome.notes) put_bytes(note);
}

void World::impair() {
  const uint64_t handle = number();
  Effect& effect = effects_[handle] = {Impairment(number()), real(), words::time()};
  for (const uint64_t link : activate(number)) links_.at(link)->effects[handle] = &effect;
}

void World::lift() {
  const uint64_t handle = number();
  for (const auto& link : links_) link->effects.erase(handle);
  put(effects_.at(handle).touched);
}

void World::set_rate() {
  Link& link = *links_.at(number());
  link.shape.rate = number();
}

void World::capture() {
  Link& link = *links_.at(number());
  link.capture = std::make_unique<Capture>(Capture{text(), number(), real()});
}

void World::write_captures() {
  for (const auto& link : links_) link->capture->write();
  put(links_.size());
}

void World::read_links() {
  for (const auto& link : links_) {
    for (const uint64_t count : {link->packets, link->bytes, link->drops}) put(count);
  }
}

void World::read_background() {
  for (const auto& received : background_) put(received());
}

// Until the given time, or until a communicator has finished its call.
void World::run() {
  at(words::time(), [this, run = ++runs_] {
    if (run == runs_) ns3::Simulator::Stop();
  });
  ns3::Simulator::Run();
  put(now());
  for (const Communicator& communicator : communicators_) put(communicator.busy);
}

}  // namespace
}  // namespace sim

int main() {
  try {
    ns3::Simulator::SetScheduler(ns3::ObjectFactory("ns3::PriorityQueueScheduler"));
    sim::World world;
    try {
      for (;;) world.obey();
    } catch (const sim::words::Ended&) {
      std::_Exit(0);  // rather than free millions of packets one by one
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  return 1;
}
