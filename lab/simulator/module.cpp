// wiresum_lab._simulator. Python builds the fabric from these parts, and decides all that is rare:
// tables, schedules and faults. A rank's Core, its calls and a switch's Pipeline are the very
// objects that a worker and the embedded switch make. Times are whole nanoseconds.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "background.hpp"
#include "rank.hpp"
#include "simulation.hpp"
#include "switch.hpp"

namespace nb = nanobind;
using namespace nb::literals;

template <>
struct nb::detail::type_caster<sim::Time> {
  NB_TYPE_CASTER(sim::Time, const_name("int"))
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    int64_t nanoseconds = 0;
    const bool fits = try_cast(source, nanoseconds);
    value = sim::Time(nanoseconds);
    return fits;
  }
  static handle from_cpp(sim::Time time, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyLong_FromLongLong(time.count());
  }
};

namespace sim {
namespace {

// The simulation owns what it returns.
constexpr auto kPart = nb::rv_policy::reference_internal;

Bytes to_bytes(const nb::bytes& bytes) { return {bytes.c_str(), bytes.c_str() + bytes.size()}; }

void raise_if_interrupted() {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_links(nb::module_& module, nb::class_<Simulation>& simulation) {
  nb::class_<cables::Effect>(module, "Effect").def_ro("touched", &cables::Effect::touched);
  nb::class_<Link>(module, "Link")
      .def_ro("packets", &Link::packets)
      .def_ro("bytes", &Link::bytes)
      .def_ro("drops", &Link::drops)
      .def("set_rate", [](Link& link, uint64_t rate) { link.shape.rate = rate; })
      .def("apply", [](Link& link, int handle, cables::Effect& e) { link.effects[handle] = &e; })
      .def("lift", [](Link& link, int handle) { link.effects.erase(handle); })
      .def("capture", [](Link& link, const std::filesystem::path& path,
                         size_t kept) { link.capture.emplace(path, kept); })
      .def("write_capture", [](Link& link) { link.capture.value().write(); });
  simulation.def(
      "add_link",
      [](Simulation& self, Node& to, uint32_t port, uint64_t rate, Time delay, size_t buffer,
         Time jitter, bool ns3_devices) -> Link& {
        return self.add<Link>(to, port, Link::Shape{rate, delay, buffer, jitter}, ns3_devices,
                              self.random);
      },
      kPart, "to"_a, "port"_a, "rate"_a, "delay"_a, "buffer"_a, "jitter"_a, "ns3_devices"_a);
  simulation.def(
      "add_effect",
      [](Simulation & self, cables::Impairment impairment, double chance, Time hold) -> auto& {
        return self.add<cables::Effect>(cables::Effect{impairment, chance, hold});
      },
      kPart, "impairment"_a, "chance"_a, "hold"_a);
}

void bind_nodes(nb::module_& module, nb::class_<Simulation>& simulation) {
  nb::class_<Node>(module, "Node").def("attach", &Node::attach);
  nb::class_<Nic, Node>(module, "Nic").def("set_noise", &Nic::set_noise, "chance"_a, "delay"_a);
  nb::class_<Switch, Node>(module, "Switch")
      .def_rw("pipeline", &Switch::pipeline, nb::arg().none(),
              nb::for_getter(
                  nb::sig("def pipeline(self) -> wiresum_softswitch._runtime.Pipeline | None")))
      .def_rw("ticking", &Switch::ticking)
      .def("answer",
           [](Switch& self, uint32_t port, uint32_t from, uint32_t to, const nb::bytes& datagram) {
             const Bytes answer = self.answer(port, from, to, to_bytes(datagram));
             return nb::bytes(answer.data(), answer.size());
           })
      .def("packet_out", [](Switch& self, uint32_t port, const nb::bytes& frame) {
        nb::typed<nb::list, nb::bytes> answers;
        for (const Bytes& answer : self.packet_out(port, to_bytes(frame))) {
          answers.append(nb::bytes(answer.data(), answer.size()));
        }
        return answers;
      });
  simulation.def(
      "add_nic",
      [](Simulation& self, uint32_t address) -> Nic& {
        return self.add<Nic>(address, self.random);
      },
      kPart);
  simulation.def(
      "add_switch",
      [](Simulation& self, uint32_t port, const nb::bytes& frame, Time period,
         Time rests_after) -> Switch& {
        return self.add<Switch>(Switch::Clock{port, to_bytes(frame), period, rests_after});
      },
      kPart, "clock_port"_a, "clock_frame"_a, "clock_period"_a, "rests_after"_a);
}

void bind_flows(nb::module_& module, nb::class_<Simulation>& simulation) {
  nb::class_<TransportSettings>(module, "TransportSettings")
      .def(nb::init<size_t, size_t, Time>(), "segment"_a, "window"_a, "least_timeout"_a);
  nb::class_<UdpFlow>(module, "UdpFlow").def("received", &UdpFlow::received);
  nb::class_<TcpFlow>(module, "TcpFlow").def("received", &TcpFlow::received);
  simulation.def(
      "add_udp_flow",
      [](Simulation& self, Nic& source, uint16_t port, std::vector<uint32_t> addresses,
         uint64_t rate, size_t payload, size_t burst) -> UdpFlow& {
        UdpFlow::Settings settings{std::move(addresses), rate, payload, burst};
        return self.add<UdpFlow>(source, port, std::move(settings), self.random);
      },
      kPart, "source"_a, "port"_a, "addresses"_a, "rate"_a, "payload"_a, "burst"_a);
  simulation.def(
      "add_tcp_flow",
      [](Simulation& self, Nic& source, uint16_t port, const std::vector<uint32_t>& addresses,
         const std::vector<Nic*>& nics, size_t message,
         const TransportSettings& transport) -> TcpFlow& {
        std::vector<Transport::End> ends;
        ends.reserve(nics.size());
        for (Nic* nic : nics) ends.push_back({*nic, {addresses.at(ends.size()), port}});
        const Transport::End from{source, {source.ip, port}};
        return self.add<TcpFlow>(from, std::move(ends), message, transport, self.random);
      },
      kPart, "source"_a, "port"_a, "addresses"_a, "nics"_a, "message"_a, "transport"_a);
}

void bind_ranks(nb::module_& module, nb::class_<Simulation>& simulation) {
  nb::class_<Communicator>(module, "Communicator").def_ro("busy", &Communicator::busy);
  nb::class_<Rank>(module, "Rank")
      .def("call", &Rank::call)
      .def("pause", &Rank::pause)
      .def("kill", &Rank::kill)
      .def_ro("outcome", &Rank::outcome, nb::rv_policy::copy)
      .def_ro("first_block", &Rank::first_block)
      .def_ro("ended", &Rank::ended);
  simulation.def(
      "add_communicator",
      [](Simulation & self, const TransportSettings& transport, uint64_t rate,
         Time delay) -> auto& {
        return self.add<Communicator>(Communicator{transport, {rate, delay}, {}});
      },
      kPart, "transport"_a, "memory_rate"_a, "memory_delay"_a);
  simulation.def(
      "add_rank",
      [](Simulation& self, Communicator& communicator, std::shared_ptr<wiresum::Core> core,
         Nic& nic, size_t host, uint16_t udp_port, uint16_t tcp_port, size_t most_queued) -> Rank& {
        const Rank::Endpoint endpoint{nic, host, udp_port, tcp_port};
        return self.add<Rank>(communicator, std::move(core), endpoint, most_queued);
      },
      kPart, "communicator"_a, "core"_a, "nic"_a, "host"_a, "udp_port"_a, "tcp_port"_a,
      "most_queued"_a);
}

}  // namespace
}  // namespace sim

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind's macro fixes the signature
NB_MODULE(_simulator, module) {
  using namespace sim;
  for (const char* owner :
       {"wiresum._engine", "wiresum_softswitch._runtime", "wiresum_lab._cables"}) {
    nb::module_::import_(owner);  // of types that the functions here take
  }
  const nb::exception<Error> error(module, "SimulatorError");
  nb::class_<Simulation> simulation(module, "Simulation");
  simulation.def(nb::init<const std::filesystem::path&, uint64_t>(), "library"_a, "seed"_a)
      .def(
          "run", [](Simulation& self, Time until) { return self.run(until, raise_if_interrupted); },
          nb::call_guard<nb::gil_scoped_release>())
      .def("close", &Simulation::close);
  bind_nodes(module, simulation);
  bind_links(module, simulation);
  bind_flows(module, simulation);
  bind_ranks(module, simulation);
}
