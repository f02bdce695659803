//! ChampSim's instruction records: the ip, two branch flags, registers, then store and load addresses (0 for none).
//!
//! There is no header and forks change the layout, so a trace is known only by its records being plausible.

use crate::decode::{Binary, Fit, Records, Sink};
use crate::error::{Flaw, TraceError};
use crate::record::Kind;
use crate::{Format, Remedy};

pub(super) const STANDARD: Binary = Binary { fit, start: || Box::new(STANDARD_LAYOUT) };
/// Read only on request: a fork's records may have the same length and other fields.
pub(super) const CLOUDSUITE: Binary = Binary { fit: |_| Fit::No, start: || Box::new(CLOUDSUITE_LAYOUT) };

const STANDARD_LAYOUT: Layout = Layout { length: 64, stores_at: 16, loads_at: 32 };
const CLOUDSUITE_LAYOUT: Layout = Layout { length: 96, stores_at: 24, loads_at: 56 };
const LOADS: usize = 4;
const JUDGED_RECORDS: usize = 256;

struct Layout {
    length: usize,
    stores_at: usize,
    loads_at: usize,
}

fn fit(sample: &[u8]) -> Fit {
    let plausible = |length: usize, at_least: usize| {
        sample.len() >= at_least * length && sample.chunks_exact(length).take(JUDGED_RECORDS).all(is_plausible)
    };
    if plausible(STANDARD_LAYOUT.length, 1) {
        return Fit::Yes;
    }
    let Some(length) = (24..=512).find(|&length| plausible(length, if length % 8 == 0 { 2 } else { 8 })) else {
        return Fit::No;
    };
    let found = format!("it looks like a ChampSim trace with records of {length} bytes, not 64");
    Fit::Variant(if length == CLOUDSUITE_LAYOUT.length {
        TraceError::Unclear {
            problem: format!("{found}, as CloudSuite's are"),
            remedy: Remedy::Format(Format::CLOUDSUITE),
        }
    } else {
        TraceError::Unsupported(format!("{found}; a fork of the tracer with other fields is not supported"))
    })
}

fn is_plausible(record: &[u8]) -> bool {
    let ip = words(record).next().unwrap_or(0);
    ip != 0 && matches!(ip >> 56, 0 | 0xff) && has_flags(record)
}

fn has_flags(record: &[u8]) -> bool {
    record[8] <= 1 && record[9] <= 1
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

impl Records for Layout {
    fn read(&mut self, bytes: &[u8], sink: &mut Sink) -> Result<usize, Flaw> {
        let record = bytes.get(..self.length).ok_or(Flaw::CutOff)?;
        let ip = words(record).next().unwrap_or(0);
        if !has_flags(record) || ip == 0 && words(record).all(|word| word == 0) {
            return Err(Flaw::Other("it is no instruction; the file is damaged, or has records of another size"));
        }
        let size = sink.size_or(8);
        sink.push(Kind::Fetch, ip, size)?;
        let (stores, loads) = (&record[self.stores_at..self.loads_at], &record[self.loads_at..][..8 * LOADS]);
        for (kind, slots) in [(Kind::Load, loads), (Kind::Store, stores)] {
            words(slots).filter(|&address| address != 0).try_for_each(|address| sink.push(kind, address, size))?;
        }
        Ok(self.length)
    }
}
