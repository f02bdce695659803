//! Files that are cut off, damaged, foreign or made to mislead.

use std::io;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::{VERSION_1, provenance, run};
use crate::recording::format::{self, ChunkReader};
use crate::recording::{Difference, Export, ReadError, Recording, Sort};

#[test]
fn a_file_cut_anywhere_reads_up_to_its_last_whole_chunk() {
    let bytes = run(30, provenance());
    let mut slices = 0;
    for length in (8..bytes.len()).step_by(7).chain([bytes.len() - 1]) {
        match Recording::read(&bytes[..length]) {
            Ok(recording) => {
                assert!(!recording.is_whole() && recording.slices.len() >= slices);
                slices = recording.slices.len();
            }
            Err(error) => assert!(matches!(error, ReadError::Empty { .. }) && slices == 0, "{error}"),
        }
    }
    assert_eq!(slices, 3);
}

#[test]
fn no_changed_byte_goes_unnoticed() {
    let bytes = run(30, provenance());
    for at in (12..60).chain((60..bytes.len()).step_by(5)) {
        let mut changed = bytes.clone();
        changed[at] ^= 1 << (at % 8);
        let error = Recording::read(&changed[..]).unwrap_err();
        assert!(matches!(error, ReadError::Damaged { offset, .. } if offset <= at as u64), "{at}: {error}");
    }
    let longer = [&bytes[..], b"\n"].concat();
    assert!(Recording::read(&longer[..]).unwrap_err().to_string().ends_with("bytes follow the last chunk"));
}

#[test]
fn what_precedes_damage_can_be_salvaged() {
    let mut bytes = VERSION_1.to_vec();
    bytes[VERSION_1.len() / 2] ^= 1;
    let recording = Recording::salvage(&bytes[..]).unwrap();
    assert!((1..10).contains(&recording.slices.len()) && recording.shortfall().unwrap().contains("damaged at byte"));
}

#[test]
fn other_files_and_versions_are_named_as_such() {
    for other in [&b""[..], b"PERFILE2 and so on"] {
        assert!(matches!(Recording::read(other), Err(ReadError::NotARecording)));
    }
    let mut newer = VERSION_1.to_vec();
    newer[8] = 2;
    let error = Recording::read(&newer[..]).unwrap_err().to_string();
    assert!(error.contains("version 2") && error.contains("version 1"), "{error}");
}

/// Checksums stop accidents only, so this changes numbers inside the chunks and checksums them afresh.
#[test]
fn absurd_numbers_are_refused_or_shown_without_a_panic() {
    let bytes = run(30, provenance());
    let mut reader = ChunkReader::open(&bytes[..]).unwrap();
    let chunks: Vec<Value> = std::iter::from_fn(|| reader.next().unwrap()).map(|chunk| json!(chunk)).collect();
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
        for window in [Some(recording.all()), recording.window(15_000_000..u64::MAX).ok()].into_iter().flatten() {
            window.report(Sort::Total, 5).text(false);
            window.html(Sort::Own, 5).unwrap();
            for format in [Export::Pprof, Export::Folded, Export::Chrome] {
                window.export(format, &mut io::sink()).unwrap();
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
