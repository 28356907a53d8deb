// A match-action table. Exact, prefix and ternary matching alike: a hash table for each mask in
// use.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <vector>

namespace softswitch {

using Key = std::array<uint64_t, 8>;

struct ActionCall {
  int action = -1;  // its id in the program's JSON
  std::vector<uint64_t> arguments;
};

struct TableEntry {
  Key value;
  Key mask;
  int64_t priority;  // the highest wins; for a prefix, its length
  ActionCall call;
};

class Table {
 public:
  struct Found {
    bool hit;
    int action;
    const uint64_t* arguments;
  };

  void assign(const std::vector<TableEntry>& entries, const ActionCall& fallback) {
    fallback_ = fallback;
    std::map<Key, std::vector<const TableEntry*>> by_mask;
    for (const TableEntry& entry : entries) by_mask[entry.mask].push_back(&entry);
    banks_.clear();
    for (const auto& [mask, own] : by_mask) banks_.emplace_back(mask, own);
  }

  template <size_t N>
  Found lookup(const std::array<uint64_t, N>& key) const {
    const uint64_t* best = nullptr;
    Found found{false, fallback_.action, fallback_.arguments.data()};
    for (const Bank& bank : banks_) {
      const uint64_t* row = &bank.cells[bank.row_for(key.data(), std::min(N, bank.fields))];
      if (row[kAction] == kEmpty || (best != nullptr && !outranks(row[kPriority], best))) continue;
      best = row;
      found = {true, int(row[kAction]), row + kKey + bank.fields};
    }
    return found;
  }

 private:
  // A row holds these, and then the arguments. So a lookup touches little memory.
  enum Cell : uint8_t { kAction, kPriority, kKey };
  static constexpr uint64_t kEmpty = ~uint64_t{0};

  static bool outranks(uint64_t priority, const uint64_t* row) {
    return int64_t(priority) > int64_t(row[kPriority]);
  }

  // The entries of one mask, by open addressing. A quarter of the rows or more stay empty.
  struct Bank {
    Bank(const Key& of, const std::vector<const TableEntry*>& entries) : mask(of) {
      while (fields > 0 && mask[fields - 1] == 0) --fields;
      for (const TableEntry* entry : entries) {
        stride = std::max(stride, kKey + fields + entry->call.arguments.size());
      }
      while (size_t{3} << bits < 4 * entries.size()) ++bits;
      cells.assign(stride << bits, kEmpty);
      for (const TableEntry* entry : entries) put(*entry);
    }

    void put(const TableEntry& entry) {
      uint64_t* row = &cells[row_for(entry.value.data(), fields)];
      if (row[kAction] != kEmpty && !outranks(entry.priority, row)) return;
      row[kAction] = entry.call.action;
      row[kPriority] = entry.priority;
      for (size_t i = 0; i < fields; ++i) row[kKey + i] = entry.value[i] & mask[i];
      std::copy(entry.call.arguments.begin(), entry.call.arguments.end(), row + kKey + fields);
    }

    // Where the key's row begins, or the empty one that it would take.
    size_t row_for(const uint64_t* key, size_t length) const {
      uint64_t hash = 0;
      for (size_t i = 0; i < length; ++i) hash = (hash + (key[i] & mask[i])) * 0x9e3779b97f4a7c15U;
      for (size_t start = (hash >> (64 - bits)) * stride;;) {
        bool same = true;
        for (size_t i = 0; i < length; ++i) same &= cells[start + kKey + i] == (key[i] & mask[i]);
        if (same || cells[start + kAction] == kEmpty) return start;
        start = start + stride == cells.size() ? 0 : start + stride;
      }
    }

    std::vector<uint64_t> cells;
    size_t fields = Key().size();  // up to the last that the mask keeps anything of
    size_t stride = 0;
    int bits = 1;  // of a row's number
    Key mask;
  };

  std::vector<Bank> banks_;
  ActionCall fallback_;
};

}  // namespace softswitch
