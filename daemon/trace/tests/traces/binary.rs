//! ChampSim, DynamoRIO and gem5 traces that are damaged, or not quite what they seem.

use faultline_trace::ReadOptions;

use crate::common::{addresses, as_format, entries, fixture, read, read_with, refused, says};

fn champsim(length: usize, load_at: usize) -> Vec<u8> {
    let record = |index: u64| {
        let mut record = vec![0; length];
        record[..8].copy_from_slice(&(0x40_0801 + 4 * index).to_le_bytes());
        record[10..14].copy_from_slice(&[3, 0, 6, 25]);
        record[load_at..][..8].copy_from_slice(&(0x7ffc_1230 + 8 * index).to_le_bytes());
        record
    };
    (0..40).flat_map(record).collect()
}

#[test]
fn champsim_is_found_even_if_it_starts_like_a_raw_store() {
    let found = read(champsim(64, 32));
    assert_eq!((found.format, &addresses(&found)[..2]), ("champsim", &[0x40_0801, 0x7ffc_1230][..]));
}

#[test]
fn champsim_records_of_another_size_are_named() {
    for length in [72, 96, 128] {
        let mut bytes = champsim(length, 56);
        says(read_with(&bytes, &as_format("champsim")), &[&format!("records of {length} bytes")]);
        bytes[0] = 0x10;
        refused(&bytes, &[&format!("records of {length} bytes")]);
    }
    let found = read_with(champsim(96, 56), &as_format("cloudsuite")).unwrap();
    assert_eq!((found.accesses.len(), addresses(&found)[1]), (80, 0x7ffc_1230));
    refused([champsim(64, 32).repeat(10), vec![7; 64]].concat(), &["byte offset 25600:", "damaged"]);
}

#[test]
fn a_cut_off_record_is_named_by_its_offset() {
    for (name, offset) in [("champsim.trace", 192), ("drmemtrace.trace", 180), ("gem5.trc", 70)] {
        let bytes = fixture(name);
        refused(&bytes[..bytes.len() - 1], &["cut off", &format!("byte offset {offset}:")]);
    }
}

#[test]
fn dynamorio_doubts_and_variants_are_named() {
    let found = read(entries(&[(25, 0, 7), (0, 4, 0x10), (2, 1, 0x20)]));
    assert!(found.remarks[0].contains("footer") && found.remarks[1].contains("left out 1"), "{:?}", found.remarks);
    refused(entries(&[(25, 0, 7), (999, 4, 0x10)]), &["byte offset 12:", "unknown"]);
    refused(entries(&[(25, 0, 7), (22, 4, 1), (26, 0, 0)]), &["no accesses"]);
    refused([25, 0, 0, 0, 3, 0, 0, 0, 28, 0, 12, 0, 3, 0, 0, 0], &["8 bytes"]);
}

#[test]
fn gem5_files_that_are_no_packet_traces_are_refused() {
    refused("gem5 Simulator System.  https://www.gem5.org\n", &["not a trace"]);
    refused(b"gem5\x07\x0a\x01x\x18\x01\x20\x01", &["instruction traces"]);
    refused(b"gem5\x05\x0a\x01x\x18\x01\xff\xff\xff\x7f", &["byte offset 10:", "limit"]);
    refused(b"gem5\x05\x0a\x01x\x18\x01\x02\x10\x01", &["byte offset 10:", "an address"]);
}

#[test]
fn dynamorio_instructions_that_were_not_fetched_are_no_fetches() {
    let body = [(10, 2, 0x10), (29, 2, 0x10), (0, 1, 0x900), (30, 2, 0x20), (30, 2, 0x20), (17, 1, 4), (10, 0, 0x30)];
    let found = read(entries(&[&[(25, 0, 7)], &body[..], &[(26, 0, 0)]].concat()));
    assert_eq!((addresses(&found), found.remarks.len()), (vec![0x10, 0x900, 0x20, 0x22], 0));
}

#[test]
fn a_gem5_read_with_the_fetch_flag_is_a_fetch() {
    let trace =
        b"gem5\x05\x0a\x01x\x18\x01\x09\x10\x01\x18\x10\x20\x04\x28\x80\x02\x08\x10\x01\x18\x20\x20\x04\x28\x02";
    assert_eq!(addresses(&read(trace)), [0x10, 0x20]);
    let data_only = ReadOptions { skip_fetches: true, ..ReadOptions::default() };
    assert_eq!(addresses(&read_with(trace, &data_only).unwrap()), [0x20]);
}
