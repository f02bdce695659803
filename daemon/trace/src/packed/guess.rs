//! What tells one instruction's accesses from another's, in a trace that marks no fetches.
//!
//! It may have them as loads. If it has none, an access is known by which of the last few it lies beside. Each way is
//! kept while it explains the records. A wrong guess costs bytes and time, never a record.

use crate::record::{Kind, Record};

const CODE_PAGES: usize = 8192;
const PAGE: u64 = 4096;
/// An access links to the latest of so many before it that lies in the same aligned area.
const RECENT: usize = 8;
const AREA: u64 = 64 << 10;
const TRIAL_RECORDS: u64 = 1 << 18;
/// After so many trials of the later ways, and twice as many each time, the first is tried again.
const FIRST_REST: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// A page is taken for code once a narrow load from it starts where the access just before it ended.
    Code,
    Links,
    Neither,
}

/// Which earlier access of data this one lies beside.
#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    /// How many accesses back, or 0 for none.
    pub(super) back: u32,
    pub(super) distance: i64,
}

#[derive(Default)]
struct Trial {
    records: u64,
    /// Those that went on where the code had ended, or had a link.
    explained: u64,
    /// Those that went into new blocks.
    new_steps: u64,
}

pub(super) struct Guess {
    way: Way,
    trial: Trial,
    rest: u64,
    rested: u64,
    /// Direct-mapped, by page number.
    code_pages: Vec<u64>,
    /// Where the record before ended, if it was a narrow load; and where the last code did.
    load_end: Option<u64>,
    code_end: u64,
    /// The latest addresses of data, newest first.
    recent: [u64; RECENT],
}

impl Guess {
    pub(super) fn new() -> Self {
        Self {
            way: Way::Code,
            trial: Trial::default(),
            rest: FIRST_REST,
            rested: 0,
            code_pages: vec![u64::MAX; CODE_PAGES],
            load_end: None,
            code_end: 0,
            recent: [0; RECENT],
        }
    }

    #[inline(always)]
    pub(super) fn is_code(&mut self, record: Record) -> bool {
        self.trial.records += 1;
        if self.trial.records == TRIAL_RECORDS {
            self.end_trial();
        }
        if self.way != Way::Code {
            return false;
        }
        let (page, end) = (record.address / PAGE, record.address.wrapping_add(record.size));
        let known = &mut self.code_pages[page as usize % CODE_PAGES];
        let is_narrow_load = record.kind == Kind::Load && record.size < 8;
        if is_narrow_load && self.load_end == Some(record.address) {
            *known = page;
        } else if record.kind == Kind::Store && *known == page {
            *known = u64::MAX;
        }
        self.load_end = is_narrow_load.then_some(end);
        if *known == page {
            self.trial.explained += u64::from(std::mem::replace(&mut self.code_end, end) == record.address);
        }
        *known == page
    }

    /// Takes every access of data, so that a link counts back over the same records as a block's steps do.
    #[inline(always)]
    pub(super) fn link(&mut self, address: u64, may_guess: bool) -> Option<Link> {
        let link = (may_guess && self.way == Way::Links).then(|| {
            let beside = (1..).zip(self.recent).find(|(_, earlier)| earlier / AREA == address / AREA);
            self.trial.explained += u64::from(beside.is_some());
            let link = |(back, earlier)| Link { back, distance: address.wrapping_sub(earlier).cast_signed() };
            beside.map(link).unwrap_or_default()
        });
        self.recent.copy_within(..RECENT - 1, 1);
        self.recent[0] = address;
        link
    }

    pub(super) fn count_new_steps(&mut self, steps: usize) {
        self.trial.new_steps += steps as u64;
        if self.has_too_many_blocks() {
            self.end_trial();
        }
    }

    fn has_too_many_blocks(&self) -> bool {
        match self.way {
            // A program's start is mostly new code.
            Way::Code => self.trial.new_steps > TRIAL_RECORDS / 2,
            Way::Links => self.trial.new_steps > TRIAL_RECORDS / 6,
            Way::Neither => false,
        }
    }

    #[cold]
    fn end_trial(&mut self) {
        let has_failed = self.has_too_many_blocks() || self.trial.explained < self.trial.records / 4;
        self.trial = Trial::default();
        self.rested += u64::from(self.way != Way::Code);
        self.way = match self.way {
            _ if self.rested == self.rest => {
                (self.rested, self.rest) = (0, 2 * self.rest);
                self.code_pages.fill(u64::MAX);
                Way::Code
            }
            Way::Code if has_failed => Way::Links,
            Way::Links if has_failed => Way::Neither,
            way => way,
        };
    }
}
