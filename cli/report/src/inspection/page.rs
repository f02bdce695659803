//! An inspection as a page, with the misses and the footprint drawn over the run.

use faultline_account::text::{bytes, count, quantity};
use faultline_locality::{Costs, PAGE};

use super::{InspectionView, answer};
use crate::document::{self, Block};
use crate::html::{self, Lanes};

/// A lane's name, and its figure among the costs.
type Lane = (&'static str, fn(&Costs) -> u64);

const MISSES: [Lane; 4] = [
    ("L1", |costs| costs.l1_misses),
    ("LL", |costs| costs.last_level_misses),
    ("TLB", |costs| costs.tlb_misses_4k),
    ("if huge", |costs| costs.tlb_misses_2m),
];

impl InspectionView<'_> {
    /// One file that needs no network.
    pub fn html(&self) -> String {
        let mut blocks = vec![Block::Paragraph(self.summary(", "))];
        blocks.extend(answer::answer(self.found));
        blocks.extend((!self.found.remarks.is_empty()).then(|| Block::Notes(self.found.remarks.clone())));
        if self.found.accesses > 0 {
            blocks.extend([Block::Section("Over the run"), Block::Figure(self.over_the_run())]);
        }
        blocks.extend(self.tables());
        html::page(self.name, &document::html(&blocks), "")
    }

    fn over_the_run(&self) -> String {
        let (timeline, whole) = (&self.found.timeline, self.found.accesses as f64);
        let start = Costs::default();
        let stretches: Vec<(&Costs, &Costs)> = [&start].into_iter().chain(timeline).zip(timeline).collect();
        let across = |from: &Costs, to: &Costs| from.accesses as f64 / whole..to.accesses as f64 / whole;
        let rate = |figure: fn(&Costs) -> u64, from: &Costs, to: &Costs| {
            1000.0 * (figure(to) - figure(from)) as f64 / (to.accesses - from.accesses).max(1) as f64
        };
        let peak = |figure| stretches.iter().map(|(from, to)| rate(figure, from, to)).fold(0.0, f64::max);

        let ticks = [0.0, 0.25, 0.5, 0.75, 1.0].map(|x| (x, quantity((x * whole).round())));
        let mut lanes = Lanes::new("Misses and footprint, by the accesses so far", ticks);
        for (index, (name, figure)) in MISSES.into_iter().enumerate() {
            // The two TLBs share a scale.
            let height = peak(figure).max(peak(MISSES[index.min(2)].1));
            lanes.lane(
                name,
                &format!("{} misses; peak {:.1} per 1,000", count(figure(&self.found.total)), peak(figure)),
            );
            for (from, to) in stretches.iter().filter(|(from, to)| figure(to) > figure(from)) {
                let rate = rate(figure, from, to);
                let value = format!("{rate:.2} misses in 1,000 accesses, up to access {}", count(to.accesses));
                lanes.column(across(from, to), rate / height, &value);
            }
        }
        lanes.lane("footprint", &format!("{} touched by the end", bytes(self.found.pages * PAGE)));
        for (from, to) in &stretches {
            let value = format!("{} touched, up to access {}", bytes(to.first_touches * PAGE), count(to.accesses));
            lanes.column(across(from, to), to.first_touches as f64 / self.found.pages as f64, &value);
        }
        lanes.finish()
    }
}
