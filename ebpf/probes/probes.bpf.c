/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/* The one object that holds every probe. Each header opens with its hooks and what they give. */

#include "calls.h"
#include "clock.h"
#include "faults.h"
#include "sched.h"
#include "shootdowns.h"
#include "stalls.h"
#include "tasks.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
