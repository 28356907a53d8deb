// Each packet goes to another of a thousand hosts, so with small pages a third of the time goes to
// misses in the TLB. glibc's own setting for huge pages can only be given before a process starts.
#pragma once

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace sim {

// Asks for huge pages for what the heap has grown by. It must be called often, since memory that
// has been touched meanwhile keeps its small pages.
inline void advise_huge_pages() {
  const auto page = uintptr_t(getpagesize());
  char* end = static_cast<char*>(sbrk(0));
  end -= reinterpret_cast<uintptr_t>(end) % page;
  static char* advised = end;
  if (end > advised) madvise(advised, end - advised, MADV_HUGEPAGE);
  advised = end;
}

// Has the heap grow in steps so large that most of each is still untouched when it is advised.
inline void prepare_huge_pages() {
#ifdef M_TOP_PAD
  mallopt(M_TOP_PAD, 256 << 20);  // NOLINT(concurrency-mt-unsafe): it takes the heap's lock
#endif
  advise_huge_pages();
}

}  // namespace sim
