//! A report's tables, for the terminal and for the page.

use faultline_recording::Counts;
use serde_json::Value;

use super::overhead::{Function, Named};
use super::report::Report;
use crate::account::StatText;
use crate::document::{self, Block, Table};
use faultline_account::names::{ShortNames, last_names, short_name, short_path};
use faultline_account::text::{bytes, count, duration, known, percent, shell_line};
use faultline_recording::model::KeptEvent;

/// What is listed under a function or a rule. The JSON has more.
const MOST_INLINED: usize = 8;
const MOST_CHAINS: usize = 3;
const LEAST_CHAIN_PART: u64 = 50;
const FUNCTIONS_WITH_CALLERS: usize = 5;
const FUNCTIONS_PER_RULE: usize = 5;
const BAR_WIDTH: f64 = 40.0;
/// What a brief report takes at most, in all and in one table.
const BRIEF_LINES: usize = 80;
const BRIEF_ROWS: usize = 8;

/// How much of a report is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The findings, and as much of the chief tables as fits in 80 lines.
    Brief,
    /// The findings, and all rows of the chief tables.
    ChiefTables,
    /// Every table.
    All,
}

impl Report<'_> {
    /// The report for a terminal of `width` columns.
    pub fn text(&self, detail: Detail, width: usize, colour: bool) -> String {
        let account =
            StatText { evidence: self.evidence(), colour, width, is_verbose: detail == Detail::All }.to_string();
        // The short form closes with what `-v` adds, which belongs under the tables too.
        let closing = account.trim_end().rsplit_once('\n').filter(|_| detail != Detail::All);
        let (account, closing) =
            closing.map_or((&*account, String::new()), |(rest, last)| (rest, format!("\n{last}\n")));
        let scope = self.scope().map(|scope| document::fitted(&[Block::Verdict(scope)], colour, width) + "\n");
        let with = |blocks: Vec<Vec<Block>>| {
            let tables = document::fitted(&blocks.into_iter().flatten().collect::<Vec<_>>(), colour, width);
            format!("{}{}\n\n{tables}{closing}", scope.as_deref().unwrap_or_default(), account.trim_end())
        };
        let chief = |rows: usize| {
            with(vec![
                self.moment_blocks(rows.div_ceil(2)),
                self.site_blocks(rows),
                self.function_blocks(rows),
                self.caller_blocks(rows.div_ceil(2)),
                self.limit_blocks(rows),
            ])
        };
        match detail {
            Detail::Brief => {
                let mut texts = (1..=BRIEF_ROWS).rev().map(chief);
                texts.find(|text| text.lines().count() <= BRIEF_LINES).unwrap_or_else(|| chief(0))
            }
            Detail::ChiefTables => chief(usize::MAX),
            Detail::All => with(vec![
                self.moment_blocks(usize::MAX),
                self.culprit_blocks(),
                self.site_blocks(usize::MAX),
                self.code_blocks(),
                self.histogram(),
                self.fault_blocks(),
                self.rule_blocks(),
                self.provenance_blocks(),
                self.limit_blocks(usize::MAX),
            ]),
        }
    }

    /// What this covers, unless it is a whole run.
    pub(super) fn scope(&self) -> Option<String> {
        let about = &self.recording;
        let range = about.cut.then(|| format!("From {} to {}.", duration(about.from_ns), duration(about.to_ns)));
        let shortfall = about.shortfall.as_ref().map(|shortfall| format!("Partial: {shortfall}."));
        range.into_iter().chain(shortfall).reduce(|first, second| format!("{first} {second}"))
    }

    fn share(&self, samples: u64) -> String {
        percent(samples, self.samples.count)
    }

    pub(super) fn code_blocks(&self) -> Vec<Block> {
        let about = format!(
            "Shares of {} samples, one per {} of CPU time. Self is a function's own code with what was inlined into it; \
             kernel is its faults and system calls; total adds what it calls.",
            count(self.samples.count),
            duration(self.samples.period_ns)
        );
        let mut blocks = self.function_blocks(usize::MAX);
        blocks.extend((self.samples.count > 0).then_some(Block::Paragraph(about)));
        let lines = self.lines.iter().map(|line| {
            let into = line.inlined_into.map(|into| format!(" (inlined into {})", last_names(into)));
            let place = format!("{}:{}", short_path(line.file), line.line);
            [self.share(line.samples), line.phase.into(), place, last_names(line.function) + &into.unwrap_or_default()]
        });
        blocks.extend(section("Source lines", ["self", "phase", "line", "function"], 3, lines));
        blocks.extend(self.caller_blocks(usize::MAX));
        blocks
    }

    fn names(&self) -> ShortNames<'_> {
        let inlined = self.functions.iter().flat_map(|function| &function.inlined).map(|inlined| inlined.function);
        ShortNames::of(self.functions.iter().map(|function| function.function).chain(inlined))
    }

    fn function_blocks(&self, rows: usize) -> Vec<Block> {
        if self.samples.count == 0 {
            return vec![
                Block::Heading("Functions".into()),
                Block::Paragraph("No samples were taken in this time.".into()),
            ];
        }
        let names = self.names();
        let functions =
            self.functions.iter().take(rows).flat_map(|function| self.function_rows(function, &names, rows / 2));
        section("Functions", ["self", "kernel", "total", "phase", "function"], 2, functions)
    }

    /// For up to `rows` functions, each with up to as many chains. Chains that read alike are one.
    fn caller_blocks(&self, rows: usize) -> Vec<Block> {
        let (names, with_callers) =
            (self.names(), self.functions.iter().filter(|function| !function.callers.is_empty()));
        let callers = with_callers.take(rows.min(FUNCTIONS_WITH_CALLERS)).flat_map(|function| {
            let mut chains = Counts::default();
            for chain in &function.callers {
                chains.add(
                    chain.functions.iter().map(|name| format!(" ← {}", last_names(name))).collect::<String>(),
                    chain.samples,
                );
            }
            let chains = chains.top(rows.min(MOST_CHAINS), |chain, samples| (chain, samples)).into_iter();
            let chains = chains.filter(|(_, samples)| samples * LEAST_CHAIN_PART >= function.own_samples());
            let chains = chains.map(|(chain, samples)| [self.share(samples), format!(" {chain}")]);
            std::iter::once([self.share(function.own_samples()), names.get(function.function)]).chain(chains)
        });
        section("Callers", ["own", "function ← caller"], 1, callers)
    }

    fn function_rows(&self, function: &Function<'_>, names: &ShortNames<'_>, inlined: usize) -> Vec<[String; 5]> {
        let phase = match &function.phases[..] {
            [] => "",
            [first, ..] if first.samples * 10 >= function.self_samples * 9 => first.name,
            _ => "mixed",
        };
        let (own, total) = (self.share(function.self_samples), self.share(function.total_samples));
        let kernel = known(function.kernel_samples, |samples| self.share(samples));
        let inlined = function
            .inlined
            .iter()
            .take(inlined.min(MOST_INLINED))
            .filter(|inlined| inlined.samples * 200 >= self.samples.count);
        let inlined = inlined.map(|inlined| {
            let name = format!("  ↳ {} (inlined)", names.get(inlined.function));
            [self.share(inlined.samples), String::new(), String::new(), inlined.phase.into(), name]
        });
        std::iter::once([own, kernel, total, phase.into(), names.get(function.function)]).chain(inlined).collect()
    }

    fn histogram(&self) -> Vec<Block> {
        let histogram = self.measurement.faults.histogram.as_ref().map(|fine| fine.by_octave()).unwrap_or_default();
        let most = histogram.buckets().iter().map(|bucket| bucket.count).max().unwrap_or(1);
        let rows = histogram.buckets().iter().map(|bucket| {
            let bar = "█".repeat((BAR_WIDTH * bucket.count as f64 / most as f64).round() as usize);
            [duration(bucket.from_ns), duration(bucket.below_ns), count(bucket.count), bar]
        });
        section("Fault latency", ["from", "below", "faults", ""], 1, rows)
    }

    pub(super) fn fault_blocks(&self) -> Vec<Block> {
        let kernel = |title, functions: &[Named<'_>]| {
            let rows = functions.iter().map(|function| [self.share(function.samples), function.name.into()]);
            section(title, ["self", "function"], 1, rows)
        };
        let phases = self.faults_by_phase.iter().map(|row| {
            [
                percent(row.samples, self.samples.in_faults),
                known(row.estimated_ns, duration),
                count(row.samples),
                row.phase.into(),
            ]
        });
        let mappings = self.faults_by_mapping.iter().flatten().map(|total| {
            let mean = known(total.ns.checked_div(total.count), duration);
            [count(total.count), duration(total.ns), mean, duration(total.max_ns), total.mapping.clone()]
        });
        let faults = self.slowest_faults.iter().flatten().map(|kept| event_row(kept, inside_fault(kept)));
        let calls = self.calls_by_mapping.iter().flatten().map(|total| {
            let (size, kind) = (bytes(total.bytes), total.kind.to_string());
            [count(total.count), size, duration(total.ns), duration(total.max_ns), kind, total.mapping.clone()]
        });
        let stalls = self.slowest_stalls.iter().flatten().map(|kept| event_row(kept, kept.event.kind.to_string()));
        let blocks = [
            section("Fault time by phase", ["share", "estimate", "samples", "phase that faulted"], 1, phases),
            section("Fault time by mapping", ["faults", "elapsed", "mean", "longest", "mapping"], 1, mappings),
            section("Slowest faults", ["took", "at", "thread", "address", "mapping", "inside"], 2, faults),
            kernel("Kernel functions inside faults", &self.fault_kernel_functions),
            kernel("Other kernel functions", &self.other_kernel_functions),
            section("Mapping calls", ["calls", "bytes", "elapsed", "longest", "call", "mapping"], 2, calls),
            section("Longest stalls", ["took", "at", "thread", "address", "mapping", "stall"], 2, stalls),
        ];
        blocks.into_iter().flatten().collect()
    }

    pub(super) fn rule_blocks(&self) -> Vec<Block> {
        let rows = self.rules.iter().flat_map(|used| {
            // All that no rule matched is shown: it is what a rules file is written from.
            let shown = if used.rule.is_some() { FUNCTIONS_PER_RULE } else { usize::MAX };
            let functions = used.functions.iter().take(shown);
            let functions = functions
                .map(|named| [self.share(named.samples), String::new(), format!("  ↳ {}", short_name(named.name))]);
            let rule = used.rule.unwrap_or("no rule");
            std::iter::once([self.share(used.samples), used.phase.into(), rule.into()]).chain(functions)
        });
        let mut blocks = section("Phase rules", ["self", "phase", "rule ↳ function"], 2, rows);
        if let Some(rules) = self.first_rules() {
            let offer = "These rules would give the hottest of the functions under no rule rows of their own. \
                         `report --first-rules FILE` saves them, and `report --rules FILE` applies them to this recording.";
            blocks.extend([Block::Paragraph(offer.into()), Block::Code(rules)]);
        }
        blocks
    }

    pub(super) fn provenance_blocks(&self) -> Vec<Block> {
        let provenance = self.recording.provenance;
        let machine = &provenance.machine;
        let mut rows = vec![["recorded".to_owned(), provenance.started.clone()]];
        if provenance.traces.is_empty() {
            rows.push(["of".into(), shell_line(&provenance.subject)]);
        }
        rows.extend(provenance.traces.iter().map(|trace| {
            let (size, fingerprint) = (known(trace.bytes, bytes), known(trace.fingerprint.clone(), String::from));
            ["trace".into(), format!("{}, {size}, fingerprint {fingerprint}", trace.name)]
        }));
        let is_set = |value: &Value| !matches!(value, Value::Null | Value::Bool(false));
        let options = provenance.options.iter().filter(|(_, value)| is_set(value));
        rows.push([
            "options".into(),
            options.map(|(name, value)| format!("{name}={}", plain(value))).collect::<Vec<_>>().join(" "),
        ]);
        rows.push(["machine".into(), machine.to_string()]);
        let [enabled, defrag] =
            [&machine.thp_enabled, &machine.thp_defrag].map(|mode| known(mode.clone(), String::from));
        rows.push(["THP".into(), format!("enabled={enabled} defrag={defrag}")]);

        let notes =
            rows.into_iter().filter(|[_, value]| !value.is_empty()).map(|[name, value]| format!("{name}: {value}"));
        vec![Block::Heading("Recording".into()), Block::Notes(notes.collect())]
    }

    /// Up to `rows` remarks.
    pub(super) fn limit_blocks(&self, rows: usize) -> Vec<Block> {
        let all = &self.recording.remarks;
        let more = all.len().checked_sub(rows).filter(|&more| more > 0).map(|more| format!("{more} more with -v"));
        let notes: Vec<String> = all.iter().take(rows).cloned().chain(more).collect();
        if notes.is_empty() {
            Vec::new()
        } else {
            vec![Block::Heading("Limits of this recording".into()), Block::Notes(notes)]
        }
    }
}

/// A heading and a table whose last `words` columns are words; nothing if there are no rows.
pub(super) fn section<const N: usize>(
    title: &str,
    header: [&str; N],
    words: usize,
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<Block> {
    let rows: Vec<Vec<String>> = std::iter::once(header.map(String::from)).chain(rows).map(Vec::from).collect();
    if rows.len() == 1 {
        return Vec::new();
    }
    vec![Block::Heading(title.to_owned()), Block::Table(Table { word_columns: 0, last_word_columns: words, rows })]
}

fn event_row(KeptEvent { event, mapping }: &KeptEvent, last: String) -> [String; 6] {
    let address = known(event.address, |address| format!("{address:#x}"));
    [duration(event.duration_ns), duration(event.wall_ns), event.tid.to_string(), address, mapping.clone(), last]
}

fn inside_fault(KeptEvent { event, .. }: &KeptEvent) -> String {
    let stall = |name, ns| (ns > 0).then(|| format!("{name} {}", duration(ns)));
    let flag = |name: &str, is_set: bool| is_set.then(|| name.to_owned());
    let parts = [
        stall("compaction", event.compaction_ns),
        stall("reclaim", event.reclaim_ns),
        flag("waited for I/O", event.major),
        flag("failed", event.failed),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// A JSON value without the quotes of a string.
pub(super) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
