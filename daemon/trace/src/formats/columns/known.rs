//! The formats in columns that have a name and conventions of their own.
//!
//! Their lines are so plain that other traces have the same shape. So each also says how far to trust that a trace
//! whose lines it can read is really its own.

use super::survey::{Column, Look, is_op};
use super::{Role, Survey, Table};
use crate::decode::text::{Base, Op, Vocabulary, after_0x};

/// A DRAM simulator's request moves one cache line.
const LINE_BYTES: u64 = 64;

pub(crate) struct Known {
    pub(crate) table: fn() -> Table,
    /// The columns, as a remark names them.
    pub(crate) columns: &'static str,
    trust: fn(&Survey) -> Trust,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trust {
    No,
    /// Enough to read it, and to say how.
    Likely,
    Sure,
}

impl Known {
    /// `survey` is of the trace split at blanks.
    pub(crate) fn trust(&self, table: &Table, survey: &Survey) -> Trust {
        let column = |role| survey.column(table.position(role).unwrap_or(usize::MAX));
        let has_other_ops = column(Role::Op).cells.iter().any(|cell| table.ops.find(cell).is_none() && is_op(cell));
        let misses_addresses = column(Role::Address).max() < 4096 && survey.has_addresses();
        if has_other_ops || misses_addresses { Trust::No } else { (self.trust)(survey) }
    }
}

/// The traces of cache-simulator courses: `r 7b034dd4`.
pub(crate) const RW: Known = Known {
    table: || Table::new(&[Role::Op, Role::Address], Vocabulary::new(&[(Op::Load, "r"), (Op::Store, "w")], "r or w")),
    columns: "operation, address",
    trust: |_| Trust::Sure,
};

/// Dinero's din: `2 408ed4`.
pub(crate) const DINERO: Known = Known {
    table: || Table { size: 4, aligns: true, ..Table::new(&[Role::Op, Role::Address], Vocabulary::CODES) },
    columns: "label (0 read, 1 write, 2 fetch), address; but the first column may be a core",
    trust: |survey| {
        // A core's number and an address look the same. Only fetches that follow each other tell the two apart.
        let labelled = |label: &[u8]| survey.column_where(1, |row| row[0] == label);
        let [loads, stores, fetches] = [b"0", b"1", b"2"].map(|label| labelled(label));
        let has_code = fetches.runs_like_code() && !(loads.runs_like_code() && stores.runs_like_code());
        let has_0x = survey.column(1).mostly(|cell| after_0x(cell).is_some());
        let labels = survey.column(0);
        let no_accesses = labels.values.iter().filter(|&&label| label > 2).count();
        let holds_addresses = |column: &Column| 10 * column.values.len() > survey.rows.len() && column.median() >= 4096;
        let has_later_addresses = survey.columns.iter().skip(2).any(holds_addresses);
        match no_accesses {
            _ if labels.median() > 2 || has_later_addresses && !has_code => Trust::No,
            _ if has_code && !has_0x => Trust::Sure,
            0 => Trust::Likely,
            _ if has_code || !has_0x && 20 * no_accesses < labels.values.len() => Trust::Likely,
            _ => Trust::No,
        }
    },
};

/// Dinero IV's extended din: `i 408ed4 4`. Its `m` is miscellaneous, not modify.
pub(crate) const DINERO_EXTENDED: Known = Known {
    table: || {
        const OPS: &[(Op, &str)] = &[(Op::Load, "r"), (Op::Store, "w"), (Op::Fetch, "i"), (Op::NoAccess, "m c v")];
        let table = Table::new(&[Role::Op, Role::Address, Role::Size], Vocabulary::new(OPS, "r, w, i, m, c or v"));
        Table { base: Base::Hex, size_radix: 16, ..table }
    },
    columns: "operation, address, hexadecimal size",
    trust: |survey| {
        let sizes = survey.data_column(2, Some(0));
        let has_own_letters = survey.column(0).cells.iter().any(|cell| !b"rwRW".contains(&cell[0]));
        match sizes.share_of_sizes(16) {
            share if share < sizes.share_of_sizes(10) => Trust::No,
            0.5.. if has_own_letters && sizes.max() >= 4 => Trust::Sure,
            0.9.. if has_own_letters => Trust::Likely,
            0.9.. if sizes.max() >= 4 && !sizes.values.contains(&0) && survey.is_aligned_to(1, 2, 16) => Trust::Likely,
            _ if has_own_letters && sizes.cells.is_empty() => Trust::Likely,
            _ => Trust::No,
        }
    },
};

/// `0x2000d5c0 READ 30`. The other commands come from DRAMSim2's bus traces, and count as DRAMsim3 counts them.
pub(crate) const DRAMSIM3: Known = Known {
    table: || {
        const OPS: &[(Op, &str)] = &[
            (Op::Load, "read p_mem_rd p_lock_rd p_lock_wr"),
            (Op::Store, "write p_mem_wr boff"),
            (Op::Fetch, "ifetch p_fetch"),
        ];
        requests(&[Role::Address, Role::Op, Role::Count], Vocabulary::new(OPS, "READ or WRITE"))
    },
    columns: "address, operation, cycle",
    trust: |survey| {
        let cycles = survey.column(2);
        let falls = cycles.values.windows(2).filter(|pair| pair[1] < pair[0]).count();
        if cycles.has_sizes() || !survey.column(0).is_hex && survey.look(2) >= survey.look(0) {
            Trust::No
        } else if 4 * falls <= cycles.values.len() {
            Trust::Sure
        } else if survey.look(2) < Look::Large {
            Trust::Likely
        } else {
            Trust::No
        }
    },
};

const RAMULATOR_OPS: Vocabulary = Vocabulary::new(&[(Op::Load, "r read"), (Op::Store, "w write")], "R or W");

/// `0x12345680 R`. An address alone is a read.
pub(crate) const RAMULATOR_MEMORY: Known = Known {
    table: || Table { required: 1, ..requests(&[Role::Address, Role::Op], RAMULATOR_OPS) },
    columns: "address, operation",
    trust: |survey| if survey.column(1).mostly(is_op) { Trust::Sure } else { Trust::No },
};

/// Ramulator 2's `LD 305419904` and `ST 0x4cbd56c0`.
pub(crate) const RAMULATOR_LOAD_STORE: Known = Known {
    table: || {
        let ops = Vocabulary::new(&[(Op::Load, "ld"), (Op::Store, "st")], "LD or ST");
        Table { base: Base::UsuallyDecimal, ..requests(&[Role::Op, Role::Address], ops) }
    },
    columns: "operation, address",
    trust: |_| Trust::Sure,
};

/// `14 11003136 11003072`: instructions since the last request, a read, and perhaps the write-back that it caused.
pub(crate) const RAMULATOR_CPU: Known = Known {
    table: || Table { base: Base::Decimal, ..requests(&[Role::Count, Role::Address, Role::WriteBack], RAMULATOR_OPS) },
    columns: "gap, read address, write-back address",
    trust: |survey| {
        let (reads, writes) = (survey.column(1), survey.column(2));
        let is_optional = writes.values.len() < reads.values.len();
        // Small ones could be labels or cores.
        let has_wide_gaps = survey.column(0).max() >= 16;
        let writes_are_small = !writes.values.is_empty() && writes.median() < 4096;
        if !has_gaps(survey)
            || (survey.look(1) == Look::Small) != (writes_are_small || writes.values.is_empty())
                && !writes.values.is_empty()
        {
            Trust::No
        } else if is_optional
            && (!writes.values.is_empty() || !reads.is_hex && reads.values.len() >= 16 && has_wide_gaps)
        {
            Trust::Sure
        } else if reads.is_hex {
            Trust::No
        } else {
            Trust::Likely
        }
    },
};

/// `3 20734016 W`: the same before any cache has filtered it. An address alone is a read.
pub(crate) const RAMULATOR_UNFILTERED: Known = Known {
    table: || Table {
        base: Base::Decimal,
        required: 2,
        ..requests(&[Role::Count, Role::Address, Role::Op], RAMULATOR_OPS)
    },
    columns: "gap, address, operation",
    trust: |survey| {
        let ops = survey.column(2);
        let is_own = !survey.column(1).is_hex || ops.cells.len() < survey.rows.len();
        let has_addresses = survey.look(1) >= survey.look(0) && !survey.column(0).has_sizes();
        if ops.mostly(is_op) && is_own && has_addresses { Trust::Likely } else { Trust::No }
    },
};

fn requests(roles: &[Role], ops: Vocabulary) -> Table {
    Table { size: LINE_BYTES, ..Table::new(roles, ops) }
}

/// Whether the first column could count instructions between requests, and is no clock, size or address.
fn has_gaps(survey: &Survey) -> bool {
    let gaps = survey.column(0);
    let is_clock = gaps.values.len() >= 16 && gaps.values.is_sorted_by(|earlier, later| earlier < later);
    !is_clock
        && gaps.median() < 1 << 16
        && !(gaps.has_sizes() && gaps.values.len() >= 16)
        && survey.look(0) <= survey.look(1)
}
