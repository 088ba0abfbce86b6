// Counts what a profiler would. Threads run one after another here, so the accesses that a warp
// makes together are found again by their instruction and by the iterations of the loops round it.
#pragma once
#include <stdint.h>

#include <algorithm>
#include <vector>

#include "launch.h"

class WarpRequests {
  enum { SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4, WIDEST_BYTES = 16 };

  // Each lane in `lanes` accesses `size` bytes.
  struct Together { uint64_t key, lanes; size_t slot; int size; bool is_shared; uintptr_t addresses[WARP]; };

  std::vector<Together> requests;
  // An open hash table of positions in `requests`, counted from 1.
  std::vector<uint32_t> slots = std::vector<uint32_t>(1024);

  size_t slot_of(uint64_t key) const {
    size_t slot = (key >> 20) & (slots.size() - 1);
    while (slots[slot] && requests[slots[slot] - 1].key != key) slot = (slot + 1) & (slots.size() - 1);
    return slot;
  }

  void grow() {
    slots.assign(4 * slots.size(), 0);
    for (size_t n = 0; n < requests.size(); n++) slots[requests[n].slot = slot_of(requests[n].key)] = n + 1;
  }

  // The distinct units of `bytes` that some lanes touch, in `units`. Returns how many there are.
  static int distinct(const Together &request, int first, int last, int bytes, uintptr_t *units) {
    int count = 0;
    for (int lane = first; lane < last; lane++)
      if (request.lanes >> lane & 1) units[count++] = request.addresses[lane] / bytes;
    if (!std::is_sorted(units, units + count)) std::sort(units, units + count);
    return std::unique(units, units + count) - units;
  }

  static void count_global(const Together &request, Counters &counters) {
    uintptr_t units[WARP];
    counters.global_bytes += SECTOR_BYTES * distinct(request, 0, WARP, SECTOR_BYTES, units);
    const long long used = request.size * distinct(request, 0, WARP, request.size, units);
    counters.used_bytes += used, counters.wide_bytes += used * (request.size == WIDEST_BYTES);
  }

  // The banks serve as many lanes at a time as fit in them side by side.
  static void count_shared(const Together &request, Counters &counters) {
    const int unit = std::max<int>(request.size, BANK_BYTES), lanes = BANKS * BANK_BYTES / unit;
    for (int first = 0; first < WARP; first += lanes) {
      uintptr_t units[WARP];
      int turns[BANKS] = {}, most = 1;
      for (int n = distinct(request, first, first + lanes, unit, units); n--;)
        most = std::max(most, ++turns[units[n] % lanes]);
      counters.bank_conflicts += most - 1;
    }
  }

 public:
  static uint64_t mixed(uint64_t first, uint64_t second) {
    const uint64_t product = (first ^ first >> 29) * 0x9e3779b97f4a7c15 + second;
    return (product ^ product >> 32) * 0xd6e8feb86659fd93;
  }

  void add(uint64_t key, int lane, uintptr_t address, int size, bool is_shared) {
    if (size > WIDEST_BYTES) {
      for (int done = 0; done < size; done += WIDEST_BYTES) add(mixed(key, done), lane, address + done, WIDEST_BYTES, is_shared);
      return;
    }
    if (2 * requests.size() > slots.size()) grow();
    size_t slot;
    // A lane that comes to one instruction again begins another request.
    while (slots[slot = slot_of(key)] && requests[slots[slot] - 1].lanes >> lane & 1) key = mixed(key, 1);
    if (!slots[slot]) requests.push_back({key, 0, slot, size, is_shared}), slots[slot] = requests.size();
    Together &request = requests[slots[slot] - 1];
    request.lanes |= uint64_t(1) << lane, request.addresses[lane] = address;
  }

  // Call this once every lane of the warp has run as far as it can.
  void flush(Counters &counters) {
    for (const Together &request : requests)
      slots[request.slot] = 0, (request.is_shared ? count_shared : count_global)(request, counters);
    requests.clear();
  }
};
