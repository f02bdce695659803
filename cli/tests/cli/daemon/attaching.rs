//! Watching a job that was started without probes.

use std::io::Write;
use std::time::Duration;

use faultline_account::{EventFilter, EventKind, Probes};
use faultline_job::Spec;
use faultline_mapping::{CacheMode, Thp};
use faultline_server::{JobState, Measure, Submission};

use super::harness::{Daemon, Known, drain, job, next, piped_job};
use crate::common::{Scratch, eventually};

const OFTEN: Duration = Duration::from_millis(20);

/// Every guest page faults.
fn small_pages() -> Spec {
    Spec { thp: Thp::None, cache: CacheMode::Off, digest: true, ..Spec::default() }
}

fn await_detached(daemon: &Daemon) {
    eventually("the probes to detach", || (daemon.client.status().unwrap().attachments == 0).then_some(()));
}

#[test]
fn a_watcher_comes_and_goes_and_leaves_the_job_running() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, ""), Known::new(&scratch, "touch.bin", "touch --size 64M"));
    let (submission, mut writer) = piped_job();
    let id = daemon.client.submit(Submission { spec: small_pages(), ..submission }).unwrap().id;
    let (early, late) = trace.bytes.split_at(trace.bytes.len() / 2);
    writer.write_all(early).unwrap();
    daemon.await_progress(id);

    let mut first = daemon.client.watch(id, &Measure::default(), OFTEN).unwrap();
    eventually("a footprint", || next(&mut first).unwrap().footprint.filter(|guest| guest.resident_bytes > 0));
    first.close().unwrap();
    assert_eq!(drain(first).pop().unwrap().state, JobState::Running);
    drop(daemon.client.watch(id, &Measure::default(), OFTEN).unwrap());
    await_detached(&daemon);

    let second = daemon.client.watch(id, &Measure::default(), OFTEN).unwrap();
    let samples = daemon.client.samples(id).unwrap();
    writer.write_all(late).unwrap();
    drop(writer);
    let last = drain(second).pop().unwrap();
    trace.assert_job(&last);
    let faults = last.measurement.unwrap().faults.count.unwrap();
    assert!((8192..16384).contains(&faults), "only the second half's 8,192 pages were watched, not {faults}");
    assert!(drain(samples).iter().any(|batch| !batch.samples.is_empty() && !batch.frames.is_empty()));
    assert_eq!(daemon.client.job(id).unwrap().measurement, None, "the job itself asked for none");
    await_detached(&daemon);

    assert_eq!(drain(daemon.client.watch(id, &Measure::default(), OFTEN).unwrap()).len(), 1);
    assert!(daemon.client.samples(id).err().unwrap().to_string().contains("has ended"));
}

#[test]
fn a_watcher_does_not_change_how_a_job_asked_to_be_measured() {
    let scratch = Scratch::new();
    let (daemon, _trace) = (Daemon::start(&scratch, ""), Known::small(&scratch));
    let measure = Some(Measure { probes: "fallback".parse().unwrap(), ..Measure::default() });
    let id = daemon.client.submit(Submission { measure, hold: true, ..job(&scratch, "small.bin") }).unwrap().id;
    let _watching = daemon.client.watch(id, &Measure::default(), OFTEN).unwrap();
    let refusal = daemon.client.events(id, &EventFilter::default()).err().unwrap();
    assert!(refusal.to_string().contains("need the eBPF probes"), "{refusal}");
    daemon.client.start(id).unwrap();
    assert_eq!(daemon.client.wait(id).unwrap().measurement.unwrap().probes, Probes::Fallback);
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_a_flood_of_events_holds_up_nobody_and_every_one_is_counted() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, ""), Known::new(&scratch, "touch.bin", "touch --size 640M"));
    let submission = Submission { spec: small_pages(), hold: true, ..job(&scratch, "touch.bin") };
    let id = daemon.client.submit(submission).unwrap().id;
    let of = |kind| daemon.client.events(id, &EventFilter { kinds: vec![kind], ..EventFilter::default() }).unwrap();
    let (unread, calls, vanished) = (of(EventKind::Fault), of(EventKind::Munmap), of(EventKind::Fault));
    daemon.client.start(id).unwrap();
    drop(vanished);
    trace.assert_job(&daemon.client.wait(id).unwrap());
    Known::small(&scratch).assert_replays(&scratch, &daemon);

    let batches = drain(unread);
    let counts = batches.last().unwrap().counts;
    assert!(counts.produced >= 163_840 && counts.dropped > 0, "{counts:?}");
    assert_eq!(counts.delivered + counts.dropped, counts.produced);
    assert_eq!(batches.iter().map(|batch| batch.events.len() as u64).sum::<u64>(), counts.delivered);
    let calls: Vec<_> = drain(calls).into_iter().flat_map(|batch| batch.events).collect();
    assert!(!calls.is_empty() && calls.iter().all(|event| event.kind == EventKind::Munmap));
    await_detached(&daemon);
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_a_closed_event_stream_still_adds_up() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, ""), Known::new(&scratch, "touch.bin", "touch --size 64M"));
    let (submission, mut writer) = piped_job();
    let id = daemon.client.submit(Submission { spec: small_pages(), ..submission }).unwrap().id;
    let mut events = daemon.client.events(id, &EventFilter::default()).unwrap();
    writer.write_all(&trace.bytes).unwrap();
    daemon.await_progress(id);
    assert!(daemon.client.status().unwrap().probe_slots > Some(0));
    events.close().unwrap();
    let counts = drain(events).pop().unwrap().counts;
    assert!(counts.delivered > 0 && counts.delivered + counts.dropped == counts.produced, "{counts:?}");
    drop(writer);
    trace.assert_job(&daemon.client.wait(id).unwrap());
}
