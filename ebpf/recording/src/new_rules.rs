//! Rules applied to a recording after the fact.

use std::collections::{BTreeMap, HashMap};

use faultline_account::rules::{Matches, Rules};
use faultline_account::{Account, Accuracy, Group, Measurement, Method, Row, sampling_margin};

use crate::counts::apportion;
use crate::model::{Call, SampleCount};
use crate::reader::Recording;
use crate::recorder::CUT_CALLERS;

/// User samples by phase.
type Phases = BTreeMap<Row, u64>;

impl Recording {
    /// Chooses every stack's phase and site anew, and shares the user time out by the new phases.
    pub fn apply(&mut self, rules: &Rules) {
        let is_replay = self.slices.iter().any(|slice| slice.accesses.is_some());
        let matches: Vec<Matches> = self.tables.frames.iter().map(|frame| rules.matches(frame, is_replay)).collect();
        for stack in &mut self.tables.stacks {
            let calls = std::iter::successors(Some(stack.call), |&call| self.tables.calls[call as usize].1);
            let frames: Vec<usize> =
                calls.map(|call| self.tables.calls[call as usize]).map(|Call(frame, _)| frame as usize).collect();
            let matches: Vec<Matches> = frames.iter().map(|&frame| matches[frame]).collect();
            let (phase, rule) = rules.phase(&matches, is_replay);
            // The frame that decided may be among those that the recording had no room for.
            let is_cut = frames.last().is_some_and(|&frame| self.tables.frames[frame].function == CUT_CALLERS);
            if rule.is_some() || !is_cut {
                (stack.phase, stack.rule) = (phase, rule);
            }
            stack.site = stack.site.and(Rules::site(&matches));
        }

        let mut threads = HashMap::<u32, Phases>::new();
        for slice in &mut self.slices {
            for &SampleCount(tid, stack, count) in &slice.samples {
                if let Some(row) = self.tables.stacks[stack as usize].user_row().filter(|_| count > 0) {
                    *threads.entry(tid).or_default().entry(row).or_default() += u64::from(count);
                }
            }
            share_anew(&mut slice.measurement, &threads, rules);
        }
        if let Some(ending) = &mut self.ending {
            share_anew(&mut ending.measurement, &threads, rules);
        }
        if rules.has_mapping_rules() {
            let remark = "mapping rules apply only while recording, so the fault rows are as they were recorded";
            self.slices.iter_mut().for_each(|slice| slice.remarks.push(remark.to_owned()));
        }
    }
}

fn share_anew(measurement: &mut Measurement, threads: &HashMap<u32, Phases>, rules: &Rules) {
    let named = rules.phases().iter().map(|phase| Row::named(phase));
    let none: Phases =
        [Row::Parse, Row::Hash, Row::Access, Row::UserOther].into_iter().chain(named).map(|row| (row, 0)).collect();
    let with_samples = |mut all: Phases, thread: &Phases| {
        thread.iter().for_each(|(row, count)| *all.entry(row.clone()).or_default() += count);
        all
    };
    let all = threads.values().fold(none.clone(), with_samples);
    let samples: u64 = all.values().sum();
    if samples == 0 {
        return;
    }
    let user_ns = measurement.account.group_ns(Group::User);
    measurement.account = shared(&measurement.account, user_ns, &all);
    for thread in &mut measurement.threads {
        // A crowded slice keeps no thread's samples apart.
        let own = threads.get(&thread.tid).map(|own| with_samples(none.clone(), own));
        thread.account = shared(&thread.account, thread.account.group_ns(Group::User), own.as_ref().unwrap_or(&all));
    }
    measurement.accuracy.retain(|row, _| row.group() != Group::User);
    for (row, count) in all {
        let calibration_ns = measurement.virtual_error_ns.unwrap_or(0) as f64 * count as f64 / samples as f64;
        let error_ns = (user_ns as f64 * sampling_margin(count, samples) + calibration_ns) as u64;
        measurement.accuracy.insert(row, Accuracy { method: Method::Sampled, error_ns });
    }
}

/// `account` with `user_ns` for its user time, shared out by `phases`, which hold at least one sample.
pub(crate) fn shared(account: &Account, user_ns: u64, phases: &Phases) -> Account {
    let others = account.measured().filter(|(row, _)| row.group() != Group::User);
    let mut shared: Account = others.map(|(row, ns)| (row.clone(), ns)).collect();
    for (row, ns) in phases.keys().zip(apportion(user_ns, &phases.values().copied().collect::<Vec<_>>())) {
        shared.add(row.clone(), ns);
    }
    shared
}
