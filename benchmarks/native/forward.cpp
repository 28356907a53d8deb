// The least that a switch in user space must do: it moves frames, in batches, and reads none.
#include "sockets.hpp"

// Until nothing has come for that long.
extern "C" void forward(const char* const* names, int milliseconds) {
  Sockets sockets(names);
  Batch batch(9014);
  while (sockets.wait(milliseconds)) {
    for (int port = 0; port < kPorts; ++port) {
      const int count = batch.receive(sockets.polled.at(port));
      batch.send(sockets.polled[port == kSpine ? kFirstHost : kSpine], count);
    }
  }
}
