//! On every page a colour stands for a row of the account, and for nothing else.

use faultline_account::Row;

/// For phases that rules add.
const SPARE_COLOURS: [&str; 5] = ["#8b6fd6", "#8fae3c", "#c86fb8", "#5f7f9c", "#3fb8c9"];

/// Cool colours for the program's own code, warm ones for the kernel, grey for the rest.
pub(crate) fn row_colours<'a>(rows: impl Iterator<Item = &'a Row>) -> impl Iterator<Item = (&'a Row, &'static str)> {
    let mut spare = SPARE_COLOURS.into_iter().cycle();
    rows.map(move |row| {
        let colour = match row {
            Row::Parse => "#3fae8f",
            Row::Hash => "#3f7fdc",
            Row::Access => "#7dbdea",
            Row::Phase(_) => spare.next().unwrap_or_default(),
            Row::UserOther => "#a9bccf",
            Row::Tier => "#a074c4",
            Row::FaultTrace => "#f2b447",
            Row::FaultGuest => "#e8713a",
            Row::FaultOther => "#f3a488",
            Row::Mmap => "#c9a227",
            Row::Munmap => "#c2405a",
            Row::Madvise => "#e58bb0",
            Row::KernelOther => "#a8714e",
            Row::LockWait => "#b0509b",
            Row::Runqueue => "#959ca9",
            Row::Blocked => "#c2c7cf",
            Row::Probe => "#b9b39a",
            Row::Unexplained => "#e2e4e8",
        };
        (row, colour)
    })
}
