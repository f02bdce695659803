//! What the report of one comparison says, and in what order.

use std::collections::BTreeSet;

use faultline_results::text::{factor, percent, span};
use faultline_results::{
    Arm, Comparison, Flag, HugePageHost, MappingTotals, Measure, ProbedRun, Run, SimulatedTlb, Stop,
};

use super::figures;
use crate::document::{self, Block, Table};
use faultline_account::text::{UNKNOWN, bytes, count, duration, known, quantity};
use faultline_account::{Calls, Measurement, Row, Stall};

/// Longer names give way to numbers where arms head columns.
const LONGEST_HEADER: usize = 18;
/// More arms than this continue in another table.
const ARMS_PER_TABLE: usize = 4;

pub(super) fn title(comparison: &Comparison) -> String {
    let options: BTreeSet<&str> =
        comparison.arms.iter().flat_map(|arm| arm.setup.settings.keys()).map(String::as_str).collect();
    let options = options.into_iter().collect::<Vec<_>>().join(" and ");
    let programs = || {
        let programs = comparison.arms.iter().filter_map(|arm| arm.setup.arguments.first().map(String::as_str));
        let mut seen = BTreeSet::new();
        programs.filter(|program| seen.insert(*program)).collect::<Vec<_>>().join(", ")
    };
    let subject = comparison.conditions.trace.clone().unwrap_or_else(programs);
    if options.is_empty() { subject } else { format!("{subject}, varying {options}") }
}

pub(super) fn blocks(comparison: &Comparison) -> Vec<Block> {
    let Comparison { arms, conditions, .. } = comparison;
    let about_thp = arms.iter().any(|arm| arm.setup.settings.contains_key("thp"));
    let numbered = arms.iter().any(|arm| arm.name().chars().count() > LONGEST_HEADER);
    let label = |(index, arm): (usize, &Arm)| if numbered { format!("[{}]", index + 1) } else { arm.name().to_owned() };
    let labels: Vec<String> = arms.iter().enumerate().map(label).collect();

    let mut blocks = vec![Block::Heading(title(comparison)), Block::Verdict(comparison.verdict.reason.clone())];
    let checks: Vec<String> = comparison.gate.iter().map(ToString::to_string).collect();
    blocks.extend((!checks.is_empty()).then_some(Block::Notes(checks)));
    if arms.iter().any(|arm| !arm.runs.is_empty()) {
        blocks.push(Block::Figure(document::html(&[Block::Table(memory(arms, &labels))])));
        blocks.push(Block::Section("The timed runs"));
        blocks.push(Block::Table(standings(comparison, numbered.then_some(&labels))));
        blocks.push(Block::Paragraph(method(comparison)));
        blocks.extend((!comparison.notes.is_empty()).then(|| Block::Notes(comparison.notes.clone())));
        blocks.push(Block::Section("Charts"));
        blocks.extend(figures::all(arms, &labels, conditions.objective.measure()).map(Block::Figure));
        blocks.push(Block::Section("Faults and memory"));
        blocks.extend(timed(comparison, about_thp).tables("timed runs, median", &labels));
        // A command's memory is seen only now and then, which may miss its peak.
        let corner = if conditions.trace.is_some() { "mapping" } else { "mapping, in the warm-up" };
        blocks.extend(about_thp.then(|| mappings(corner, arms, &labels)).flatten().map(Block::Table));
    }
    if let Some(run) = arms.iter().find_map(Arm::typical_probed) {
        let corner = format!("probed run, {}", run.measurement.probes);
        blocks.push(Block::Section("The probed runs"));
        blocks.extend(probed(arms, about_thp).tables(&corner, &labels));
        let caveats: BTreeSet<&String> =
            arms.iter().filter_map(Arm::typical_probed).flat_map(|run| &run.measurement.caveats).collect();
        blocks.extend((!caveats.is_empty()).then(|| Block::Notes(caveats.into_iter().cloned().collect())));
    }
    blocks.push(Block::Section("The machine"));
    blocks.extend(conditions.simulated_tlb.map(|tlb| Block::Paragraph(simulated(tlb))));
    blocks.extend(about_thp.then(|| Block::Paragraph(host(&conditions.thp))));
    blocks.push(Block::Paragraph(format!("Machine: {}.", conditions.machine)));
    blocks
}

/// What stands beside the verdict on a page, where the tables that have the same are screens away.
fn memory(arms: &[Arm], labels: &[String]) -> Table {
    let header = ["arm", "in huge pages", "peak memory", ""].map(String::from).to_vec();
    let rows = arms.iter().zip(labels).enumerate().map(|(index, (arm, label))| {
        let peaks =
            arm.peak_resident_bytes.zip(arms[0].peak_resident_bytes).filter(|&(_, first)| index > 0 && first > 0);
        let growth =
            peaks.map(|(own, first)| format!("{:+}%", (100.0 * (own as f64 / first as f64 - 1.0)).round() as i64));
        vec![
            label.clone(),
            known(arm.huge_bytes, bytes),
            known(arm.peak_resident_bytes, bytes),
            growth.unwrap_or_default(),
        ]
    });
    Table { word_columns: 1, last_word_columns: 0, rows: [header].into_iter().chain(rows).collect() }
}

/// The runs by the goal's measure, and how each arm stands against the first.
fn standings(comparison: &Comparison, numbers: Option<&Vec<String>>) -> Table {
    let objective = &comparison.conditions.objective;
    let (measure, is_time) = (objective.measure(), objective.measure() == Measure::Wall);
    let [best, worst, gain] = if is_time { ["fastest", "slowest", "speed"] } else { ["least", "most", "gain"] };
    let median = if is_time { "median".to_owned() } else { format!("{measure}, median") };
    let header = ["arm", &median, best, worst, gain, "95% interval", "flagged"].map(String::from).to_vec();
    let rows = comparison.arms.iter().enumerate().map(|(index, arm)| {
        let flags = Flag::ALL.into_iter().filter(|&flag| arm.flagged(flag) > 0);
        let flags: Vec<String> = flags.map(|flag| format!("{} {}", arm.flagged(flag), flag.key())).collect();
        let (speed, interval) = (arm.speed.map(|speed| speed.ratio), arm.speed.and_then(|speed| speed.interval));
        let figures = || arm.runs.iter().filter_map(|run| measure.of(run));
        let show = |figure| known(figure, |figure| measure.show(figure));
        vec![
            numbers.map_or_else(|| arm.name().to_owned(), |numbers| format!("{} {}", numbers[index], arm.name())),
            show(measure.median(arm)),
            show(figures().reduce(f64::min)),
            show(figures().reduce(f64::max)),
            if index == 0 { "1".to_owned() } else { known(speed, factor) },
            if index == 0 { String::new() } else { known(interval, span) },
            if flags.is_empty() { "0".to_owned() } else { flags.join(", ") },
        ]
    });
    Table { word_columns: 1, last_word_columns: 0, rows: [header].into_iter().chain(rows).collect() }
}

fn method(comparison: &Comparison) -> String {
    let ended = match comparison.conditions.stopped {
        Stop::Tight => "until the interval was tight",
        Stop::Runs => "until the runs were spent",
        Stop::Time => "until the time was spent",
        Stop::Interrupted => "until interrupted, so this is partial",
        Stop::Futile => "since more could not lead to a verdict",
    };
    let rounds = comparison.arms[0].runs.len();
    format!("{rounds} unprobed {} in balanced random order, {ended}.", if rounds == 1 { "round" } else { "rounds" })
}

/// Figures down the side and arms across the top.
struct Sheet<'a> {
    arms: &'a [Arm],
    rows: Vec<(String, Vec<String>)>,
}

impl Sheet<'_> {
    fn row(&mut self, name: &str, cell: impl Fn(&Arm) -> Option<String>) {
        self.rows.push((name.to_owned(), self.arms.iter().map(|arm| known(cell(arm), |text| text)).collect()));
    }

    fn probed_row(&mut self, name: &str, cell: impl Fn(&Measurement) -> Option<String>) {
        self.row(name, |arm| cell(&arm.typical_probed()?.measurement));
    }

    fn tables(&self, corner: &str, labels: &[String]) -> Vec<Block> {
        let table = |first: usize| {
            let row = |name: &str, cells: &[String]| {
                [name.to_owned()].into_iter().chain(cells.iter().skip(first).take(ARMS_PER_TABLE).cloned()).collect()
            };
            let rows = self.rows.iter().map(|(name, cells)| row(name, cells));
            Block::Table(Table {
                word_columns: 1,
                last_word_columns: 0,
                rows: [row(corner, labels)].into_iter().chain(rows).collect(),
            })
        };
        (0..labels.len()).step_by(ARMS_PER_TABLE).map(table).collect()
    }
}

fn timed(comparison: &Comparison, about_thp: bool) -> Sheet<'_> {
    let mut sheet = Sheet { arms: &comparison.arms, rows: Vec::new() };
    if comparison.conditions.objective.measure() != Measure::Wall {
        sheet.row("wall time", |arm| arm.median_ns.map(duration));
    }
    sheet.row("CPU time", |arm| arm.median_of(|run| run.cpu_ns).map(duration));
    sheet.row("page faults", |arm| arm.fault_count.map(count));
    sheet.row("peak resident", |arm| arm.peak_resident_bytes.map(bytes));
    if comparison.conditions.trace.is_some() {
        sheet.row("guest in huge pages", |arm| {
            let (huge, resident) = (arm.huge_bytes?, arm.median_of(|run| run.guest_resident_bytes)?);
            let share = (resident > 0).then(|| format!(" ({:.0}%)", (100 * huge / resident)));
            Some(bytes(huge) + &share.unwrap_or_default())
        });
    } else {
        let sampled = |run: &Run| run.huge_bytes.map(|_| run.mappings.values().map(|kind| kind.resident_bytes).sum());
        sheet.row("resident in the warm-up", |arm| arm.memory_of(sampled).map(bytes));
        sheet.row("of that in huge pages", |arm| arm.huge_bytes.map(bytes));
        if comparison.arms.iter().any(|arm| arm.padding_bytes > Some(0)) {
            sheet.row("of that never touched, about", |arm| arm.padding_bytes.map(bytes));
        }
    }
    if about_thp {
        sheet.row("host's fallbacks, in all", |arm| arm.total_of(|run| run.host_fallbacks).map(count));
        sheet.row("host's compactions, in all", |arm| arm.total_of(|run| run.host_compaction_stalls).map(count));
    }
    sheet
}

fn mappings(corner: &str, arms: &[Arm], labels: &[String]) -> Option<Table> {
    let purposes: BTreeSet<&String> =
        arms.iter().flat_map(|arm| arm.runs.iter().chain(&arm.warm_up)).flat_map(|run| run.mappings.keys()).collect();
    let mut rows = vec![[corner, "arm", "size", "resident", "huge"].map(String::from).to_vec()];
    for purpose in purposes {
        for (arm, label) in arms.iter().zip(labels) {
            let median = |part: fn(&MappingTotals) -> u64| {
                known(arm.memory_of(|run| run.mappings.get(purpose).map(part)), bytes)
            };
            let sizes = [median(|at| at.size_bytes), median(|at| at.resident_bytes), median(|at| at.huge_bytes)];
            rows.push([purpose.clone(), label.clone()].into_iter().chain(sizes).collect());
        }
    }
    (rows.len() > 1).then_some(Table { word_columns: 2, last_word_columns: 0, rows })
}

fn probed(arms: &[Arm], about_thp: bool) -> Sheet<'_> {
    let runs: Vec<&ProbedRun> = arms.iter().filter_map(Arm::typical_probed).collect();
    let spent = runs.iter().flat_map(|run| run.measurement.account.measured()).filter(|(_, ns)| *ns > 0);
    let mut sheet = Sheet { arms, rows: Vec::new() };
    sheet.row("wall time", |arm| Some(duration(arm.typical_probed()?.wall_ns)));
    for row in spent.map(|(row, _)| row).collect::<BTreeSet<&Row>>() {
        sheet.probed_row(row.key(), |run| {
            let error = run.accuracy.get(row).filter(|accuracy| accuracy.error_ns > 0);
            let error = error.map(|accuracy| format!(" ±{}", duration(accuracy.error_ns)));
            Some(duration(run.account.get(row)?) + &error.unwrap_or_default())
        });
    }
    sheet.probed_row("faults", |run| run.faults.count.map(count));
    if runs.iter().any(|run| run.measurement.faults.populated.is_some_and(|populated| populated > 0)) {
        sheet.probed_row("faults in populate calls", |run| run.faults.populated.map(count));
    }
    sheet.probed_row("fault p50", |run| run.faults.p50_ns.map(duration));
    sheet.probed_row("fault p99", |run| run.faults.p99_ns.map(duration));
    sheet.probed_row("longest fault", |run| run.faults.max_ns.map(duration));
    sheet.probed_row("mmap, munmap, madvise calls", |run| {
        let calls = [run.syscalls.mmap, run.syscalls.munmap, run.syscalls.madvise];
        Some(calls.map(|calls: Calls| known(calls.count, count)).join(" / "))
    });
    sheet.probed_row("read calls", |run| run.syscalls.read.count.map(count));
    let stall = |stall: Stall| match stall.count {
        0 => "0".to_owned(),
        stalls => format!("{} ({})", count(stalls), duration(stall.ns)),
    };
    if about_thp {
        sheet.probed_row("compaction stalls", |run| run.stalls.compaction.map(stall));
        sheet.probed_row("reclaim stalls", |run| run.stalls.reclaim.map(stall));
    }
    if runs.iter().any(|run| run.measurement.counters.dtlb_misses.is_some()) {
        sheet.probed_row("dTLB loads", |run| run.counters.dtlb_loads.map(count));
        sheet.probed_row("dTLB misses", |run| Some(misses(run.counters.dtlb_misses?, run.counters.dtlb_loads)));
    }
    sheet.probed_row("lost events", |run| Some(count(run.lost_events)));
    sheet
}

fn misses(misses: u64, loads: Option<u64>) -> String {
    let rate = loads.filter(|&loads| loads > 0).map(|loads| format!(" ({})", percent(misses as f64 / loads as f64)));
    count(misses) + &rate.unwrap_or_default()
}

fn simulated(tlb: SimulatedTlb) -> String {
    format!(
        "Simulated TLB misses, for want of counters: {} with 4 KiB pages and {} with 2 MiB pages. The model has {} \
         entries and saw the guest's addresses in {} {} accesses; the replay packs guest pages, so the CPU sees others.",
        misses(tlb.misses_4k, Some(tlb.accesses)),
        misses(tlb.misses_2m, Some(tlb.accesses)),
        count(tlb.entries),
        if tlb.whole_trace { "all" } else { "the first" },
        quantity(tlb.accesses as f64),
    )
}

fn host(host: &HugePageHost) -> String {
    let sizes = host.smaller_sizes.iter().filter(|size| size.enabled != "never");
    let sizes: Vec<String> = sizes.map(|size| format!("{} {}", bytes(size.bytes), size.enabled)).collect();
    let sizes = match (host.smaller_sizes.as_slice(), sizes.is_empty()) {
        ([], _) => "none in this kernel".to_owned(),
        ([least, .., most] | [least @ most], true) => {
            format!("{} to {} all never", bytes(least.bytes), bytes(most.bytes))
        }
        (_, false) => format!("{} (not counted as huge above)", sizes.join(", ")),
    };
    format!(
        "Host's THP: enabled {}, defrag {}, pages of {}{}. Smaller sizes: {sizes}. Of {} free at the start, {} could \
         be had as huge pages without compaction.",
        host.enabled.as_deref().unwrap_or(UNKNOWN),
        host.defrag.as_deref().unwrap_or(UNKNOWN),
        known(host.page_bytes, bytes),
        match (host.disabled_for_process, host.only_advised_for_process) {
            (true, _) => ", PR_SET_THP_DISABLE inherited",
            (_, true) => ", PR_THP_DISABLE_EXCEPT_ADVISED inherited",
            _ => "",
        },
        known(host.free_bytes, bytes),
        known(host.free_huge_bytes, bytes),
    )
}
