//! Stored files of each version, and files that are cut off, damaged or foreign.

use faultline_account::outcome::RunResult;
use faultline_recording::{ReadError, Recording};

/// A made-up replay of 100 ms. This and the others were written once, by their versions.
const VERSION_1: &[u8] = include_bytes!("version1.rec");
const VERSION_1_REPLAY: &[u8] = include_bytes!("version1-replay.rec");
const VERSION_2: &[u8] = include_bytes!("version2.rec");
const VERSION_1_PROGRAM: &[u8] = include_bytes!("version1-program.rec");

#[test]
fn each_kind_of_result_is_read_from_every_version() {
    let result = |bytes| Recording::read(bytes).unwrap().all().result().unwrap();
    assert!(matches!(result(VERSION_1_REPLAY), RunResult::Replay(outcome) if outcome.accesses == 16));
    assert!(matches!(result(VERSION_1_PROGRAM), RunResult::Program(program) if program.exit_status == Some(0)));
    assert!(matches!(result(VERSION_2), RunResult::Program(program) if program.command == ["./churn"]));
    let sites = Recording::read(VERSION_2).unwrap().all().sites().unwrap();
    let kept = sites.iter().find(|site| site.place.function == "keep_index").unwrap();
    assert_eq!(kept.held_at_end_bytes.map(|bytes| bytes >> 20), Some(40));
}

#[test]
fn a_file_cut_anywhere_reads_up_to_its_last_whole_chunk() {
    let bytes = VERSION_1.to_vec();
    let mut slices = 0;
    for length in (8..bytes.len()).step_by(97).chain([bytes.len() - 1]) {
        match Recording::read(&bytes[..length]) {
            Ok(recording) => {
                assert!(!recording.is_whole() && recording.all().slices.len() >= slices);
                slices = recording.all().slices.len();
            }
            Err(error) => assert!(matches!(error, ReadError::Empty { .. }) && slices == 0, "{error}"),
        }
    }
    assert_eq!(slices, 10);
}

#[test]
fn no_changed_byte_goes_unnoticed() {
    let bytes = VERSION_1.to_vec();
    for at in (12..60).chain((60..bytes.len()).step_by(89)) {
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
    assert!(
        (1..10).contains(&recording.all().slices.len()) && recording.shortfall().unwrap().contains("damaged at byte")
    );
}

#[test]
fn other_files_and_versions_are_named_as_such() {
    for other in [&b""[..], b"PERFILE2 and so on"] {
        assert!(matches!(Recording::read(other), Err(ReadError::NotARecording)));
    }
    let mut newer = VERSION_1.to_vec();
    newer[8] = 3;
    let error = Recording::read(&newer[..]).unwrap_err().to_string();
    assert!(error.contains("version 3") && error.contains("version 2"), "{error}");
}
