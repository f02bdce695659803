//! Files that are made to mislead.

use std::io;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::{provenance, run};
use crate::recording::{Detail, Difference, Export, Report, Sort, page};
use faultline_recording::Recording;
use faultline_recording::format::{self, ChunkReader};

/// Checksums stop accidents only, so this changes numbers inside the chunks and checksums them afresh.
#[test]
fn absurd_numbers_are_refused_or_shown_without_a_panic() {
    let bytes = run(30, provenance());
    let mut reader = ChunkReader::open(&bytes[..]).unwrap();
    let chunks: Vec<Value> = std::iter::from_fn(|| reader.next_chunk().unwrap()).map(|chunk| json!(chunk)).collect();
    let mut random = SmallRng::seed_from_u64(5);
    let (mut refused, mut shown) = (0, 0);
    for _ in 0..80 {
        let mut changed = Vec::new();
        format::write_header(&mut changed).unwrap();
        for mut chunk in chunks.clone() {
            scramble(&mut chunk, &mut random);
            if let Ok(chunk) = serde_json::from_value(chunk) {
                format::write_chunk(&mut changed, &chunk).unwrap();
            }
        }
        let Ok(recording) = Recording::read(&changed[..]) else {
            refused += 1;
            continue;
        };
        shown += 1;
        for range in [Some(recording.all()), recording.range(15_000_000..u64::MAX).ok()].into_iter().flatten() {
            Report::of(&range, Sort::Total, 5).text(Detail::All, 60, false);
            page(&range, Sort::Own, 5).unwrap();
            for format in [Export::Pprof, Export::Folded, Export::Chrome, Export::Firefox] {
                format.write(&range, &mut io::sink()).unwrap();
            }
        }
        Difference::between(("a", &recording), ("b", &recording), 10.0).text(false);
    }
    assert!(refused > 5 && shown > 5, "{refused} refused, {shown} shown");
}

fn scramble(value: &mut Value, random: &mut SmallRng) {
    match value {
        Value::Number(_) if random.random_ratio(1, 25) => {
            *value = [0, 1, 63, u32::MAX.into(), u64::MAX][random.random_range(0..5)].into();
        }
        Value::Array(items) => items.iter_mut().for_each(|item| scramble(item, random)),
        Value::Object(fields) => fields.values_mut().for_each(|field| scramble(field, random)),
        _ => {}
    }
}
