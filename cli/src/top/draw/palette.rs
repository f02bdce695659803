//! How each row of the account looks: cool colours for the program's own code, warm ones for the kernel, greys for
//! waiting, and a letter where there is no colour.

use faultline_account::Row;
use ratatui::style::Color;

pub(super) const ACCESSES: Color = Color::Indexed(39);
pub(super) const FAULTS: Color = Color::Indexed(208);

pub(super) fn colour(row: &Row) -> Color {
    const PHASES: [u8; 5] = [149, 105, 29, 117, 65];
    Color::Indexed(match row {
        Row::Parse => 33,
        Row::Hash => 44,
        Row::Access => 71,
        Row::Phase(name) => PHASES[name.bytes().map(usize::from).sum::<usize>() % PHASES.len()],
        Row::UserOther => 67,
        Row::Tier => 135,
        Row::FaultTrace => 220,
        Row::FaultGuest => 208,
        Row::FaultOther => 137,
        Row::Mmap => 217,
        Row::Munmap => 203,
        Row::Madvise => 168,
        Row::KernelOther => 124,
        Row::LockWait => 163,
        Row::Runqueue => 245,
        Row::Blocked => 239,
        Row::Probe => 97,
        Row::Unexplained => 95,
    })
}

pub(super) fn letter(row: &Row) -> char {
    match row {
        Row::Parse => 'p',
        Row::Hash => 'h',
        Row::Access => 'a',
        Row::Phase(_) => '+',
        Row::UserOther => 'o',
        Row::Tier => 't',
        Row::FaultTrace => 'T',
        Row::FaultGuest => 'G',
        Row::FaultOther => 'F',
        Row::Mmap => 'M',
        Row::Munmap => 'U',
        Row::Madvise => 'A',
        Row::KernelOther => 'K',
        Row::LockWait => 'L',
        Row::Runqueue => ':',
        Row::Blocked => '.',
        Row::Probe => '*',
        Row::Unexplained => '?',
    }
}
