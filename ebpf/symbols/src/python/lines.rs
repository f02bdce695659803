//! The table of locations that CPython has kept since 3.11, as its `InternalDocs/code_objects.md` describes it.

/// The line of the instruction at `offset` bytes. `None` if it has none, or if the table ends before it.
pub(super) fn line_at(table: &[u8], first_line: u32, offset: u64) -> Option<u32> {
    let (mut line, mut end) = (i64::from(first_line), 0);
    // Only the first byte of an entry has its top bit set.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (form, instructions) = (entry[0] >> 3 & 15, u64::from(entry[0] & 7) + 1);
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..])?,
            _ => 0,
        };
        end += 2 * instructions;
        if offset < end {
            return line.try_into().ok().filter(|&line| form != 15 && line > 0);
        }
    }
    None
}

/// Six bits to a byte, the lowest first. The lowest of all is the sign.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let number = bytes[..=last].iter().rev().fold(0, |high, byte| high << 6 | i64::from(byte & 0x3f));
    Some(if number & 1 == 0 { number >> 1 } else { -(number >> 1) })
}

#[cfg(test)]
mod tests {
    use super::line_at;

    /// The table and the lines are what Python 3.11 gives as `co_linetable` and `co_lines()` for a loop whose body lies
    /// a hundred lines further down.
    #[test]
    fn lines_are_those_that_python_gives() {
        let table = hex::decode(
            "8000d80a0bf00066010211f000660102118051f548030008098811d80304f103010806f400010806f000010806f000010806\
             f8e5090a802e802e802e88448844802ef8f8f8d808098801",
        )
        .unwrap();
        for (offsets, line) in [
            (0..2, Some(1)),
            (2..10, Some(2)),
            (10..24, Some(102)),
            (24..26, Some(103)),
            (26..44, Some(102)),
            (44..46, None),
            (46..70, Some(104)),
            (70..76, None),
            (76..80, Some(105)),
            (80..84, None),
        ] {
            offsets.into_iter().for_each(|offset| assert_eq!(line_at(&table, 1, offset), line, "{offset}"));
        }
    }
}
