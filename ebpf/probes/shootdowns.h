/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * Flushes of other CPUs' TLBs.
 *
 * Hook: tlb_flush, which only x86 has. Arm's processors flush each other's with no interrupt.
 * Gives: those sent and received, and the senders as culprits. Most of an interrupt lies outside any hook, so user
 * space multiplies the counts by a calibrated cost.
 */
#pragma once

#include "call_kinds.h"

#define SHOOTDOWN_NS 5000

SEC("raw_tp")
int fl_tlb_flush(struct raw_context *context)
{
	__u32 reason = context->args[0];
	struct fl_thread *thread;

	/* It also fires at each switch between processes. */
	if (reason != TLB_REMOTE_SHOOTDOWN && reason != TLB_REMOTE_SEND_IPI)
		return 0;
	thread = live(bpf_get_current_task());
	if (!thread)
		return 0;
	if (reason == TLB_REMOTE_SEND_IPI) {
		thread->shootdowns.sent++;
		return fl_blame_entry(thread, FL_BLAME_SHOOTDOWN, SHOOTDOWN_NS);
	}
	thread->shootdowns.received++;
	if (!hooked(thread))
		thread->gaps.shootdowns++;
	else if (!thread->fault.timing && !thread->call.timing)
		thread->shootdowns.in_own_code++;
	return 0;
}
