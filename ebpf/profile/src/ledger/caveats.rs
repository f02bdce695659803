//! What is missing from a measurement or deserves doubt, and why.

use faultline_account::text::{count, duration};
use faultline_account::{Group, Measurement, Row};

use crate::reading::Reading;
use crate::stacks::Tally;
use crate::tools::Tools;

/// Fewer may all have fallen in one phase of the program.
const FEW_BURSTS: u64 = 4;

pub(super) fn of(measurement: &Measurement, total: &Reading, tally: &Tally, tools: &Tools) -> Vec<String> {
    let mut caveats = Vec::new();
    if let Err(reason) = tools.session() {
        caveats.push(format!(
            "Without the eBPF probes, faults and mapping calls are not timed: their time is in kernel_other, and \
             virtual time is the thread's CPU clock. Why: {reason}."
        ));
    }
    caveats.extend(tools.caveats());
    caveats.extend(tally.remarks.iter().cloned());
    caveats.extend(
        [few_samples(measurement, tally), dense_events(measurement), stolen(measurement, total)].into_iter().flatten(),
    );
    caveats.extend([in_bursts(measurement), untimed(total), in_a_guest(total)].into_iter().flatten());
    if total.missed > 0 {
        caveats.push(format!("The probes missed {} of the faults that the kernel counted.", count(total.missed)));
    }
    if total.unseen_cpu_ns > measurement.account.total_ns() / 100 {
        let unseen = duration(total.unseen_cpu_ns);
        caveats.push(format!("The process used {unseen} more CPU time than its known threads. It is in unexplained."));
    }
    if tally.lost > 0 {
        caveats.push(format!("{} samples were lost to a full buffer.", count(tally.lost)));
    }
    if let Ok(session) = tools.session() {
        caveats.extend(witnesses_disagree(measurement));
        let lost_threads = session.totals().lost_threads;
        if lost_threads > 0 {
            caveats.push(format!("{} threads are missing: the probes had no slots left.", count(lost_threads)));
        }
    }
    if tools.regions.is_some_and(|regions| regions.has_overflowed()) {
        caveats
            .push("There were more mappings than the probes can list; faults on the rest are in fault_other.".into());
    }
    caveats
}

fn in_bursts(measurement: &Measurement) -> Option<String> {
    let bursts = measurement.bursts.as_ref().filter(|bursts| bursts.gaps > 0)?;
    let percent = |ns: u64| 100.0 * ns as f64 / measurement.span_ns.max(1) as f64;
    let doubt = if bursts.gaps < FEW_BURSTS { ", from few bursts: watch it for longer" } else { "" };
    Some(format!(
        "Measuring cost about {:.1}%, with a limit of {}%: the hooks were on for {:.0}% of the time. The totals of \
         faults, CPU time and waits are exact; their split is an estimate{doubt}.",
        percent(bursts.cost_ns),
        bursts.max_overhead_percent,
        percent(bursts.hooked_ns).max(1.0)
    ))
}

fn few_samples(measurement: &Measurement, tally: &Tally) -> Option<String> {
    let samples = measurement.witness.user_samples;
    // Where there is next to no user time, its split does not matter.
    let matters = measurement.virtual_ns? > measurement.span_ns / 10;
    (tally.method.is_some() && samples < 30 && matters)
        .then(|| format!("Too short to split user time well: the phases rest on {samples} samples."))
}

fn dense_events(measurement: &Measurement) -> Option<String> {
    let (virtual_ns, error_ns) = (measurement.virtual_ns?, measurement.virtual_error_ns?);
    (error_ns > virtual_ns / 4 && error_ns > measurement.span_ns / 20).then(|| {
        format!(
            "Faults, calls or tier moves came so densely that their edges matter: user and virtual time may be off by \
             {} either way.",
            duration(error_ns)
        )
    })
}

fn untimed(total: &Reading) -> Option<String> {
    let faults = total.faults.iter().sum::<u64>() + total.fault_signals;
    // Of dense faults, more than this are timed before any is left out.
    if total.doubts.untimed_faults > faults / 2
        && faults - total.doubts.untimed_faults.min(faults) < 8192
        && faults > 20
    {
        let cause = "The kernel removes perf events from a program that gains privilege at exec";
        return Some(format!("Faults were counted but not timed, so their time is a guess. {cause}."));
    }
    let timed = |what: &str, all: u64, untimed: u64| {
        let share = all.saturating_sub(untimed) as f64 / all as f64;
        (share < 0.95).then(|| format!("{:.0}% of the {what}", 100.0 * share))
    };
    let shares = [
        timed("faults", faults, total.doubts.untimed_faults),
        timed("system calls", total.calls, total.doubts.untimed_calls),
    ];
    let shares: Vec<String> = shares.into_iter().flatten().collect();
    (!shares.is_empty()).then(|| {
        format!("Events were dense, so all were counted and a random share was timed: {}.", shares.join(" and "))
    })
}

fn in_a_guest(total: &Reading) -> Option<String> {
    (total.guest_ns > 0).then(|| {
        format!(
            "About {} of kernel_other is a KVM guest's own code. The faults on its memory are in there too, and are \
             counted as populated.",
            duration(total.guest_ns)
        )
    })
}

fn stolen(measurement: &Measurement, total: &Reading) -> Option<String> {
    let stolen_ns = total.rows.get(&Row::Unexplained)?.saturating_sub(total.unseen_cpu_ns);
    (stolen_ns > measurement.account.total_ns() / 20 && measurement.faults.histogram.is_some()).then(|| {
        format!(
            "For {} a thread held a CPU while the kernel's CPU clock stood still. A hypervisor or interrupts took \
             that time, and it is in unexplained.",
            duration(stolen_ns)
        )
    })
}

/// The sampler finds a thread in the kernel about as often as the probes say that it is there, or one is wrong.
fn witnesses_disagree(measurement: &Measurement) -> Option<String> {
    let (account, witness) = (&measurement.account, &measurement.witness);
    let samples = (witness.kernel_samples? + witness.user_samples) as f64;
    let sampled = witness.kernel_samples? as f64 / samples;
    let (kernel, probes) = (account.group_ns(Group::Kernel) as f64, account.get(&Row::Probe)? as f64);
    // Tier work and the probes' cost are partly on each side.
    let either = probes + account.group_ns(Group::Tier) as f64;
    let on_cpu = kernel + either + account.group_ns(Group::User) as f64;
    let slack = 0.1 + 1.5 / samples.sqrt() + measurement.virtual_error_ns? as f64 / on_cpu;
    (sampled < kernel / on_cpu - slack || sampled > (kernel + either) / on_cpu + slack).then(|| {
        format!(
            "The witnesses disagree: the probes put {:.0}% of the CPU time in the kernel, the sampler {:.0}%.",
            100.0 * kernel / on_cpu,
            100.0 * sampled
        )
    })
}
