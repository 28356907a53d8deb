// The v1model architecture around a translated program, in the order in which BMv2's
// simple_switch clones, replicates, drops and recirculates.
#pragma once

#include <cstdlib>
#include <deque>
#include <memory>

#include "bits.hpp"
#include "device.hpp"
#include "hashes.hpp"

namespace softswitch {

constexpr uint64_t kDropPort = 511;

// Its memory costs nothing until it is touched. An index beyond it reads and writes nothing.
template <typename T>
class Register {
 public:
  explicit Register(size_t size)
      : size_(size), cells_(static_cast<T*>(std::calloc(size, sizeof(T)))) {
    if (!cells_) throw std::bad_alloc();
  }
  bool has(uint64_t index) const { return index < size_; }
  T& operator[](uint64_t index) { return cells_.get()[index]; }

 private:
  struct Free {
    void operator()(T* cells) const { std::free(cells); }
  };
  size_t size_;
  std::unique_ptr<T, Free> cells_;
};

// What a pass knows and asks for besides its fields.
struct Pass {
  const uint8_t* rest;  // the bytes that the parser has not taken
  size_t left;
  size_t length;  // of the frame as it came in
  uint64_t session = 0;
  uint64_t clone_list = 0;
  uint64_t recirculate_list = 0;

  const uint8_t* take(size_t size) {
    left -= size;
    rest += size;
    return rest - size;
  }

  void count(std::vector<Count>& counter, uint64_t index) const {
    if (index >= counter.size()) return;
    ++counter[index].packets;
    counter[index].bytes += length;
  }
};

template <typename Program>
class V1Model final : public Program {
 public:
  void process(uint32_t port, const uint8_t* frame, size_t size, uint64_t micros,
               Output& output) override {
    micros_ = micros;
    output_ = &output;
    arrived_.metadata = {};
    arrived_.standard().ingress_port = port;
    arrived_.standard().ingress_global_timestamp = micros;  // as on BMv2, in the first pass only
    run_ingress(frame, size);

    for (size_t passes = 0; !looped_.empty() && passes < kMostPasses; ++passes) {
      const Looped looped = std::move(looped_.front());
      looped_.pop_front();
      arrived_.metadata = looped.metadata;
      arrived_.standard().instance_type = kRecirculated;
      run_ingress(looped.frame.data(), looped.frame.size());
    }
    looped_.clear();
  }

 private:
  using Fields = typename Program::Fields;
  using Metadata = decltype(Fields::metadata);

  enum Instance : uint8_t { kNormal = 0, kClone = 1, kRecirculated = 4, kReplica = 5 };

  // A program that recirculates for ever must not hang the switch.
  static constexpr size_t kMostPasses = size_t{1} << 16;

  struct Looped {
    std::vector<uint8_t> frame;
    Metadata metadata;
  };

  void run_ingress(const uint8_t* frame, size_t size) {
    auto& standard = arrived_.standard();
    Pass pass{frame, size, size};
    standard.packet_length = size;
    standard.parser_error = Program::parse(arrived_, pass);
    standard.checksum_error = Program::checksums_hold(arrived_) ? 0 : 1;
    Program::ingress(arrived_, pass);

    if (const auto session = this->sessions.find(pass.session); session != this->sessions.end()) {
      Pass original{frame, size, size};
      cloned_.metadata = {};
      Program::parse(cloned_, original);
      cloned_.metadata = Program::kept(pass.clone_list, arrived_.metadata);
      replicate(cloned_, original, session->second, kClone);
    }
    if (standard.mcast_grp != 0) {
      const auto group = this->groups.find(standard.mcast_grp);
      if (group != this->groups.end()) replicate(arrived_, pass, group->second, kReplica);
    } else if (standard.egress_spec != kDropPort) {
      standard.instance_type = kNormal;
      run_egress(arrived_, pass, standard.egress_spec);
    }
  }

  void replicate(Fields& fields, const Pass& pass, const std::vector<Replica>& replicas,
                 Instance instance) {
    fields.standard().instance_type = instance;
    Program::copy_what_egress_changes(saved_, fields);
    for (const Replica& replica : replicas) {
      fields.standard().egress_rid = replica.instance;
      run_egress(fields, pass, replica.port);
      Program::copy_what_egress_changes(fields, saved_);
    }
  }

  void run_egress(Fields& fields, Pass pass, uint32_t port) {
    auto& standard = fields.standard();
    standard.egress_port = port;
    standard.egress_spec = 0;
    standard.packet_length = pass.length;
    standard.egress_global_timestamp = micros_;
    pass.recirculate_list = 0;
    Program::egress(fields, pass);
    if (standard.egress_spec == kDropPort) return;

    Program::update_checksums(fields);
    if (frame_.size() < Program::kHeaderBytes + pass.left) {
      frame_.resize(Program::kHeaderBytes + pass.left);
    }
    uint8_t* end = std::copy_n(pass.rest, pass.left, Program::deparse(fields, frame_.data()));
    if (pass.recirculate_list != 0) {
      looped_.push_back(
          {{frame_.data(), end}, Program::kept(pass.recirculate_list, fields.metadata)});
    } else {
      output_->emit(port, frame_.data(), end - frame_.data());
    }
  }

  Fields arrived_{};
  Fields cloned_{};
  Fields saved_{};
  std::vector<uint8_t> frame_;
  std::deque<Looped> looped_;
  uint64_t micros_ = 0;
  Output* output_ = nullptr;
};

}  // namespace softswitch
