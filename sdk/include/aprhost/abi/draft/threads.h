/* The host's pool of threads, which all the plugins and models of a process share. A plugin asks the host
 * for this table.
 *
 * A thread leases a team for a piece of work, such as a step, and runs loops on it. The pool divides the
 * processors among the teams that are leased at one time, so helpers come and go, also within a loop. A loop
 * is over when its work is done, so it may be that the caller does all of it. Helpers may be pinned to a
 * core, and a thread that a loop's body starts inherits that.
 *
 * A draft: a later release may replace it with a table of another id, and then stop serving this one. */
#ifndef APRHOST_ABI_DRAFT_THREADS_H
#define APRHOST_ABI_DRAFT_THREADS_H

#include "aprhost/abi/base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define APRH_THREADS_ID "aprhost.threads.draft/1"

typedef struct aprh_team aprh_team;

/* The indexes from 0 to before `count`, of which each goes to one call of `body`. */
typedef struct aprh_loop {
  uint32_t count;
  /* The fewest indexes that are worth a trip to another thread, and the most for one call. Neither is zero.
   */
  uint32_t least;
  uint32_t most;
  /* Zero, or a divisor of `count` such that indexes this far apart read the same memory. Those then go to the
   * same NUMA node. */
  uint32_t period;
  const void* context;
  /* Takes the indexes from `begin` to before `end`. `thread` is below the lease's `thread_count`, is zero
   * for the caller, and differs among calls that run at one time. A call must not wait for another. */
  void (*body)(const void* context, uint32_t begin, uint32_t end, uint32_t thread);
  /* What the loop belongs to, or null. It is for a profiler that stands in for the pool, and valid during the
   * lease. The host does not read it. */
  const char* label;
} aprh_loop;

/* Anonymous memory that nothing has touched yet, and the indexes of a loop that will read it. */
typedef struct aprh_placement {
  void* data;
  uint64_t bytes;
  /* The loop's `period`, or else its `count`. Zero if any thread may read any part. */
  uint32_t period;
  /* These indexes read equal parts of the memory, in order. */
  uint32_t first_index;
  uint32_t index_count;
  uint32_t reserved; /* Zero. */
} aprh_placement;

typedef struct aprh_threads_api {
  uint32_t struct_size;
  uint32_t reserved; /* Zero. */
  /* A team of up to `thread_count` threads, the caller among them. It waits for no other team, and is cheap
   * enough for every step. Null means that the caller works alone, which it always does if it is in a team
   * already. A lease must not last across a fork. [thread-safe] */
  aprh_team* (*lease)(uint32_t thread_count);
  /* Returns when the loop is done, and all that its calls wrote is visible. [the thread that leased] */
  void (*run)(aprh_team* team, const aprh_loop* loop);
  /* [the thread that leased, once] */
  void (*release)(aprh_team* team);

  /* A host may lack the rest: check `struct_size`, and for null. */

  /* How many threads to compute on if the user has not said. [thread-safe] */
  uint32_t (*default_thread_count)(void);
  /* Asks that each page come from the NUMA node whose threads will read it, in a team of `thread_count`. It
   * is a hint, and changes no contents. Each call may add a memory mapping for each node, and Linux limits
   * those, so place a few thousand ranges at most. [thread-safe] */
  void (*place)(uint32_t thread_count, const aprh_placement* placement);
} aprh_threads_api;

#ifdef __cplusplus
}
#endif

#endif
