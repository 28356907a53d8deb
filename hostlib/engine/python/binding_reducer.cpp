// The reducer: with a socket, and alone for a caller that plays the network.
#include "binding.hpp"
#include "reducer_server.hpp"

namespace wiresum {
namespace {

void admit(Reducer& reducer, uint32_t address, uint16_t port, uint16_t batch, uint16_t longest,
           uint64_t job, int rank, int hosts) {
  reducer.admit({address, port, batch, longest}, job, rank, hosts);
}

nb::typed<nb::dict, nb::str, int> counts_of(const Reducer& reducer) {
  const Reducer::Counts counts = reducer.counts();
  nb::dict all;
  all["contributions"] = counts.contributions;
  all["sums"] = counts.sums;
  all["results"] = counts.results;
  all["strays"] = counts.strays;
  all["damaged"] = counts.damaged;
  all["duplicates"] = counts.duplicates;
  all["evictions"] = counts.evictions;
  all["jobs"] = reducer.jobs();
  all["slot_bytes"] = reducer.slot_bytes();
  return all;
}

}  // namespace

void bind_reducer(nb::module_& module) {
  nb::class_<Reducer>(module, "Reducer")
      .def(nb::init<size_t>())
      .def("admit", &admit)
      .def("counts", &counts_of)
      .def("receive", [](Reducer& reducer, uint32_t address, uint16_t port,
                         const nb::bytes& datagram, int64_t now) {
        Outbox outbox;
        const Bytes bytes = to_bytes(datagram);
        reducer.receive({address, port}, bytes.data(), bytes.size(), Time(now), outbox);
        return to_list(outbox);
      });

  nb::class_<ReducerServer>(module, "ReducerServer")
      .def(nb::init<int, size_t>())
      .def("serve", &ReducerServer::serve, nb::call_guard<WithoutGil>())
      .def("admit",
           [](ReducerServer& server, uint32_t address, uint16_t port, uint16_t batch,
              uint16_t longest, uint64_t job, int rank, int hosts) {
             server.with_reducer([&](Reducer& reducer, const Counters&) {
               admit(reducer, address, port, batch, longest, job, rank, hosts);
             });
           })
      .def("dismiss",
           [](ReducerServer& server, uint32_t address, uint16_t port) {
             server.with_reducer([&](Reducer& reducer, const Counters&) {
               reducer.dismiss({address, port});
             });
           })
      .def("counts", [](ReducerServer& server) {
        return server.with_reducer([](const Reducer& reducer, const Counters& traffic) {
          auto all = counts_of(reducer);
          all["bytes_sent"] = traffic.bytes_sent;
          all["bytes_received"] = traffic.bytes_received;
          return all;
        });
      });
}

}  // namespace wiresum
