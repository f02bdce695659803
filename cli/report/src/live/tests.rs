use super::{EVENT_HEADER, EventLine, EventSummary, Interval, IntervalTable};
use faultline_account::{Bucket, Event, EventCounts, EventKind, FaultKind, Measurement, Region, Row};

fn event(kind: EventKind) -> Event {
    Event {
        kind,
        pid: 40,
        tid: 41,
        wall_ns: 1_234_567_890,
        virtual_ns: 600_045_000,
        duration_ns: 2600,
        address: Some(0x7f12_3450_0000),
        bytes: None,
        region: Some(Region::Guest),
        ip: None,
        guest_address: None,
        new_bytes: None,
        released_bytes: None,
        fault_kind: None,
        huge: false,
        estimated: false,
        major: false,
        failed: false,
        advice: None,
        compaction_ns: 0,
        reclaim_ns: 0,
    }
}

#[test]
fn events_line_up_under_their_header() {
    let events = [
        event(EventKind::Fault),
        Event {
            fault_kind: Some(FaultKind::Repeat),
            huge: true,
            guest_address: Some(0x8000),
            new_bytes: None,
            ..event(EventKind::Fault)
        },
        Event { bytes: Some(2 << 20), released_bytes: Some(2 << 20), ..event(EventKind::Brk) },
        Event { bytes: Some(1 << 30), address: None, region: None, ..event(EventKind::Fork) },
        Event { duration_ns: 3_100_000, compaction_ns: 2_900_000, major: true, ..event(EventKind::Fault) },
        Event { duration_ns: 2_900_000, compaction_ns: 2_900_000, ..event(EventKind::Compaction) },
        Event { address: None, region: None, ..event(EventKind::Reclaim) },
        Event { bytes: Some(2 << 20), advice: Some(14), ..event(EventKind::Madvise) },
        Event { bytes: Some(4096), advice: Some(999), failed: true, ..event(EventKind::Madvise) },
        Event {
            bytes: Some(1 << 30),
            address: Some(u64::MAX),
            region: Some(Region::Anonymous),
            ..event(EventKind::Mmap)
        },
    ];
    let lines = events.map(|event| EventLine(&event).to_string()).join("\n");
    let summary = EventSummary(EventCounts { produced: 1007, delivered: 7, dropped: 1000 });
    insta::assert_snapshot!(format!("{EVENT_HEADER}\n{lines}\n{summary}"));
}

fn measurement(span_ms: u64, rows: &[(&str, u64)], faults: u64) -> Measurement {
    let account = rows.iter().map(|&(key, ms)| (Row::named(key), ms * 1_000_000)).collect();
    let mut measurement = Measurement { span_ns: span_ms * 1_000_000, account, ..Measurement::default() };
    measurement.faults.count = Some(faults);
    measurement
        .faults
        .set_latencies([Bucket { from_ns: 2048, below_ns: 2304, count: faults }].into_iter().collect(), 2300);
    measurement
}

#[test]
fn a_row_shows_its_own_interval_and_a_new_phase_brings_a_new_header() {
    let readings = [
        Measurement::default(),
        measurement(100, &[("parse", 20), ("fault_trace", 30), ("fault_guest", 50)], 4000),
        measurement(200, &[("parse", 120), ("fault_trace", 30), ("fault_guest", 50)], 4000),
        measurement(250, &[("parse", 130), ("jit\x1b", 40), ("fault_trace", 30), ("fault_guest", 50)], 4001),
    ];
    let mut table = IntervalTable::default();
    let rows = readings.windows(2).map(|pair| table.row(&Interval::between(&pair[0], &pair[1], Some(5_000_000))));
    insta::assert_snapshot!(rows.collect::<String>());
}
