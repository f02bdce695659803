/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * Timing a share of dense events. All of them are still counted.
 *
 * Faults: the hook at their end is what costs, and only user space can turn it off. It does so for random stretches.
 * An untimed fault is charged the mean of the latest timed ones of its class.
 *
 * System calls: reading the clock is what can be saved. One in FL_ONE_IN is drawn, and is charged for all.
 */
#pragma once

#include "state.h"

/* A mean covers between half this many faults and all, which is more than one timed stretch has. */
#define MEAN_OF 1024
#define FEW_FAULTS 8
/* An event that takes longer was held up, and stands for no other. */
#define SLOW_FAULT_NS 2000000
#define SLOW_CALL_NS 50000
/* Calls are dense if they come this often, over a stretch of at least this length. */
#define DENSE_CALL_NS 25000
#define BURST_NS 4000000
/* A call is always timed until it has been quick so often. After a slow one it must be quick far more often. */
#define QUICK_CALLS 16
#define AFTER_SLOW_CALL -2000

/* What an event that was drawn adds to the variance of a total, if it is `off_ns` from what was expected. */
static __always_inline __u64 variance(__s64 off_ns)
{
	return (off_ns >> FL_VARIANCE_BITS) * (off_ns >> FL_VARIANCE_BITS) * FL_ONE_IN * (FL_ONE_IN - 1);
}

__noinline int fl_learn_fault(struct fl_thread *thread, __u64 class, __u64 own_ns)
{
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	struct fl_mean *mean;

	if (!session || class >= FL_CLASSES)
		return 0;
	mean = &thread->means[class];
	own_ns = lesser(own_ns, SLOW_FAULT_NS);
	if (session->fault_timing == FL_SAMPLED && mean->count)
		thread->fault_variance += variance(own_ns - mean->ns);
	if (mean->count >= MEAN_OF) {
		mean->count /= 2;
		mean->sum_ns /= 2;
	}
	mean->sum_ns += own_ns;
	mean->ns = mean->sum_ns / ++mean->count;
	if (mean->count % FEW_FAULTS == 0 || !session->usual_ns[class])
		session->usual_ns[class] = mean->ns;
	return 0;
}

/* The likely time from hook to hook. With none of its class timed yet, the commonest class stands in. */
static __always_inline __u64 expected_fault_ns(const struct fl_thread *thread, const struct fl_session *session, __u64 class)
{
	if (class >= FL_CLASSES)
		return 0;
	if (thread->means[class].count >= FEW_FAULTS)
		return thread->means[class].ns;
	return session->usual_ns[class] ?: session->usual_ns[FL_CLASS_NEW_PAGE];
}

static __always_inline __u64 draw_call(struct fl_thread *thread)
{
	if (!thread->calls_are_dense || thread->quick_calls[thread->call_number % FL_CALL_NUMBERS] < QUICK_CALLS)
		return FL_TIMED;
	thread->random = thread->random * 6364136223846793005ull + 1442695040888963407ull;
	return (thread->random >> 40) % FL_ONE_IN ? FL_UNTIMED : FL_SAMPLED;
}

/* Notes a timed call. */
__noinline int fl_learn_call(struct fl_thread *thread, __u64 own_ns, __u64 now_ns)
{
	__s16 *quick;

	if (!thread)
		return 0;
	quick = &thread->quick_calls[thread->call_number % FL_CALL_NUMBERS];
	*quick = own_ns > SLOW_CALL_NS ? AFTER_SLOW_CALL : *quick + (*quick < QUICK_CALLS);
	if (now_ns - thread->burst_since_ns >= BURST_NS) {
		thread->calls_are_dense = thread->burst_calls * DENSE_CALL_NS > now_ns - thread->burst_since_ns;
		thread->burst_since_ns = now_ns;
		thread->burst_calls = 0;
	}
	return 0;
}
