//! Turns unwound stacks into names, phases and sites.

use std::collections::{BTreeMap, HashMap};

use faultline_account::rules::{COLLECTOR_PHASE, Rules};
use faultline_account::{Blame, Change, Frame, Mode, Sample, Samples, Source, Stack};
use faultline_symbols::{Awaited, Gaps, NOTABLE, Namer, Place, kernel};

use super::ThreadTally;
use super::collector::{Pending, Queue, RawStack};
use super::culprits::{Blamed, Culprits};

#[derive(Default)]
pub(super) struct Resolver {
    namer: Namer,
    /// Whether the samples are of this process.
    own: bool,
    period_ns: u64,
    pub(super) threads: BTreeMap<u32, ThreadTally>,
    pub(super) lost: u64,
    pub(super) gaps: Gaps,
    pub(super) culprits: Culprits,
    fed_samples: u64,
    fed_without_callers: u64,
}

/// A batch whose tables are being filled.
#[derive(Default)]
struct Batch {
    samples: Samples,
    frame_numbers: HashMap<Frame, u32>,
}

impl Batch {
    fn frame(&mut self, frame: &Frame) -> u32 {
        self.frame_numbers.get(frame).copied().unwrap_or_else(|| {
            let number = self.samples.frames.len() as u32;
            self.samples.frames.push(frame.clone());
            self.frame_numbers.insert(frame.clone(), number);
            number
        })
    }
}

impl Resolver {
    pub(super) fn new(rules: Rules, own: bool, period_ns: u64) -> Self {
        Self {
            gaps: Gaps::new(!rules.phases().is_empty()),
            namer: Namer::new(rules),
            own,
            period_ns,
            ..Self::default()
        }
    }

    /// Adds `pending` to the threads' tallies.
    pub(super) fn count(&mut self, pending: Pending) {
        self.lost += pending.lost;
        for (tid, count) in pending.kernel {
            *self.threads.entry(tid).or_default().kernel.get_or_insert(0) += count;
        }
        for (blamed, places) in pending.blamed {
            let named = self.namer.name_call(&places);
            let is_by_allocator = named.site().is_some_and(|site| site.source != Source::Direct);
            self.culprits.add(blamed, named.site_frame(), is_by_allocator);
        }
        for ((tid, places), count) in pending.user {
            let named = self.namer.name(&places);
            let (phase, rule) = named.phase(self.own);
            if let Some(rule) = rule.filter(|_| phase == COLLECTOR_PHASE) {
                let (weight_ns, time_ns) = (count * self.period_ns, faultline_host::now_ns());
                let blamed = Blamed { blame: Blame::Collector, call: None, bytes: 0, weight_ns, time_ns };
                self.culprits.add(blamed, named.frames().nth(rule.depth as usize), false);
            }
            *self.threads.entry(tid).or_default().phases.entry(phase).or_default() += count;
            self.gaps.add(places.first(), count);
        }
    }

    /// Names the samples and calls of `queue`.
    #[expect(clippy::mutable_key_type, reason = "a binary is hashed by its id, not by its caches")]
    pub(super) fn batch(&mut self, mut queue: Queue, awaited: &mut Awaited, kernel_stacks: bool) -> Samples {
        let mut batch = Batch::default();
        let mut numbers = HashMap::new();
        for sample in &queue.samples {
            let stack = *numbers.entry(&sample.stack).or_insert_with(|| {
                awaited.add(&sample.stack.user);
                self.add_sampled(&mut batch, &sample.stack, kernel_stacks)
            });
            let (time_ns, tid, count, ip) = (sample.time_ns, sample.tid, sample.count, sample.ip);
            batch.samples.samples.push(Sample { time_ns, tid, stack, count, ip });
            if sample.stack.mode == Mode::User {
                self.fed_samples += 1;
                self.fed_without_callers += u64::from(!sample.stack.whole);
            }
        }
        let mut numbers = HashMap::new();
        for change in &mut queue.mappings {
            if let Change::Called(call) = &mut change.change
                && let Some(index) = &mut call.stack
            {
                let places = &queue.call_stacks[*index as usize];
                *index = *numbers.entry(places).or_insert_with(|| {
                    awaited.add(places);
                    self.add_stack(&mut batch, Vec::new(), places, Mode::Kernel, true)
                });
            }
        }
        Samples {
            kernel_stacks,
            mappings: queue.mappings,
            lost: queue.lost,
            lost_calls: queue.lost_calls,
            named_late: awaited.take_named(),
            remarks: self.feed_remarks(kernel_stacks),
            ..batch.samples
        }
    }

    fn feed_remarks(&mut self, kernel_stacks: bool) -> Vec<String> {
        let mut remarks = self.gaps.remarks();
        if !self.own && self.fed_without_callers * NOTABLE >= self.fed_samples && self.fed_without_callers > 1 {
            remarks.push(format!("many stacks lack their callers; build with {}", self.gaps.frame_pointer_flag()));
        }
        if !kernel_stacks {
            remarks.push("kernel functions were not sampled: that needs CAP_PERFMON".to_owned());
        } else if !kernel::has_symbols() {
            remarks.push("kernel functions have no names: /proc/kallsyms hides them without CAP_SYSLOG".to_owned());
        }
        remarks
    }

    fn add_sampled(&mut self, batch: &mut Batch, raw: &RawStack, kernel_stacks: bool) -> u32 {
        let mut mode = raw.mode;
        let mut frames = Vec::new();
        let kernel_frame = |function: &str| Frame {
            function: function.to_owned(),
            binary: "[kernel]".to_owned(),
            kernel: true,
            ..Frame::default()
        };
        for (depth, address) in raw.kernel.iter().enumerate() {
            // Callers are return addresses, which may lie just past the function.
            let function = kernel::function(address.wrapping_sub((depth > 0).into())).unwrap_or("[kernel]");
            if kernel::handles_faults(function) {
                mode = Mode::Fault;
            }
            frames.push(batch.frame(&kernel_frame(function)));
        }
        if frames.is_empty() && mode != Mode::User {
            // Where the kernel's stacks are seen, this is only the time that it spends with interrupts off.
            let name = match (mode, kernel_stacks) {
                (Mode::Fault, true) => "[fault entry and return]",
                (Mode::Fault, false) => "[page fault]",
                _ => "[kernel]",
            };
            frames.push(batch.frame(&kernel_frame(name)));
        }
        // A kernel without symbols would be one nameless frame many times over.
        frames.dedup();
        self.add_stack(batch, frames, &raw.user, mode, mode == Mode::Fault)
    }

    /// Adds the stack of the kernel's `frames` above the user's `places`, and gives its number.
    fn add_stack(
        &mut self,
        batch: &mut Batch,
        mut frames: Vec<u32>,
        places: &[Place],
        mode: Mode,
        has_site: bool,
    ) -> u32 {
        let named = if has_site { self.namer.name_call(places) } else { self.namer.name(places) };
        let (phase, mut rule) = named.phase(self.own);
        let mut site = named.site().filter(|_| has_site);
        let depths = rule.iter_mut().map(|rule| &mut rule.depth).chain(site.iter_mut().map(|site| &mut site.depth));
        depths.for_each(|depth| *depth += frames.len() as u32);
        frames.extend(named.frames().map(|frame| batch.frame(frame)));
        if places.is_empty() {
            // In the kernel that is mostly an exec or an exit, which has let go of the program's memory.
            let function = if frames.is_empty() { "[unknown]" } else { "[no user stack]" }.to_owned();
            frames.push(batch.frame(&Frame { function, ..Frame::default() }));
        }
        batch.samples.stacks.push(Stack { frames, mode, phase, rule, site });
        batch.samples.stacks.len() as u32 - 1
    }
}
