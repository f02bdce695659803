//! Many jobs and many clients: every result is right, and nothing leaks.

use std::io::Write;
use std::time::Duration;

use faultline_job::Spec;
use faultline_mapping::Thp;
use faultline_server::{JobState, Measure, Submission};

use super::harness::{Daemon, Known, drain, job, next, piped_job};
use crate::common::{Scratch, eventually};

/// What the kernel says that the daemon holds.
#[derive(Debug)]
struct Held {
    descriptors: usize,
    job_and_stream_threads: usize,
    anonymous_kib: u64,
}

impl Held {
    fn now(daemon: &Daemon) -> Self {
        let read = |task: &std::path::PathBuf, file| std::fs::read_to_string(task.join(file)).unwrap_or_default();
        let tasks = daemon.proc_entries("task");
        let names = tasks.iter().map(|task| read(task, "comm"));
        let status = read(&tasks[0], "status");
        let anonymous = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        Self {
            descriptors: daemon.proc_entries("fd").len(),
            job_and_stream_threads: names.filter(|name| name.starts_with("job") || name.starts_with("stream")).count(),
            anonymous_kib: anonymous.trim_end_matches("kB").trim().parse().unwrap(),
        }
    }

    /// Waits until the daemon holds no job, stream, probe slot or connection, and at most `descriptors`.
    fn at_rest(daemon: &Daemon, descriptors: usize) -> Self {
        eventually("the daemon to let go of everything", || {
            let held = Self::now(daemon);
            let status = daemon.client.status().unwrap();
            let slots = status.probe_slots.unwrap_or(0);
            let busy =
                [status.attachments, slots, status.memory.used_bytes, status.connections - 1, status.jobs.running];
            (busy == [0; 5] && held.job_and_stream_threads == 0 && held.descriptors <= descriptors).then_some(held)
        })
    }
}

/// What the daemon holds after 50 jobs, and after `jobs` more. Every tenth fails.
fn before_and_after(jobs: usize, measure: Option<&Measure>) -> (Held, Held) {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "--history 50 --jobs 2 --whale-age 10m");
    let trace = Known::new(&scratch, "tiny.bin", "touch --size 16K --read-back");
    scratch.write("bad.bin", &trace.bytes[..trace.bytes.len() - 1]);
    let run_fifty = || {
        let submit = |index| {
            let name = if index % 10 == 9 { "bad.bin" } else { "tiny.bin" };
            let spec = Spec { thp: Thp::None, digest: true, ..Spec::default() };
            daemon.client.submit(Submission { spec, measure: measure.cloned(), ..job(&scratch, name) }).unwrap().id
        };
        for id in (0..50).map(submit).collect::<Vec<_>>() {
            match daemon.client.wait(id).unwrap() {
                ended if ended.traces == ["bad.bin"] => assert!(ended.error.unwrap().contains("bad.bin")),
                ended => trace.assert_job(&ended),
            }
        }
    };
    run_fifty();
    let before = Held::at_rest(&daemon, usize::MAX);
    (0..jobs / 50).for_each(|_| run_fifty());
    let after = Held::at_rest(&daemon, before.descriptors);
    (before, after)
}

#[test]
fn memory_and_descriptors_are_flat_over_a_thousand_jobs() {
    let (before, after) = before_and_after(1000, None);
    assert!(after.anonymous_kib < before.anonymous_kib + 2048, "{before:?} {after:?}");
}

/// There are 256 sessions, so if they were not given back the last jobs would fail. Memory is left to
/// `scripts/bench-caches`: it grows at first, as samples reach further parts of the debug info.
#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_probe_slots_and_descriptors_are_given_back() {
    before_and_after(250, Some(&Measure { probes: "ebpf".parse().unwrap(), ..Measure::default() }));
}

#[test]
fn sixty_four_clients_submit_watch_and_cancel_at_once() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "--jobs 8 --state-dir state");
    let traces = [1, 2, 3]
        .map(|seed| Known::new(&scratch, &format!("{seed}.bin"), &format!("scatter -n 3000 --size 1M --seed {seed}")));
    daemon.run(Submission { measure: Some(Measure::default()), ..job(&scratch, "1.bin") });
    let before = Held::at_rest(&daemon, usize::MAX);
    let start = std::sync::Barrier::new(64);
    let client = |index: usize| {
        let (client, trace) = (&daemon.client, &traces[index % 3]);
        start.wait();
        let (submission, mut writer) = piped_job();
        writer.write_all(&trace.bytes[..4096]).unwrap();
        let (piped, tie) = client.run(submission).unwrap();
        let mut watch = client.watch(piped.id, &Measure::default(), Duration::from_millis(200)).unwrap();
        assert_eq!(next(&mut watch).unwrap().id, piped.id);
        match index % 4 {
            0 => assert_eq!(client.cancel(piped.id).unwrap().state, JobState::Cancelled),
            1 => {
                drop(tie);
                assert_eq!(client.wait(piped.id).unwrap().state, JobState::Cancelled);
            }
            _ => {
                writer.write_all(&trace.bytes[4096..]).unwrap();
                drop(writer);
                trace.assert_job(drain(watch).last().unwrap());
            }
        }
        trace.assert_replays(&scratch, &daemon);
    };
    std::thread::scope(|scope| {
        for index in 0..64 {
            scope.spawn(move || client(index));
        }
    });
    Held::at_rest(&daemon, before.descriptors);
    let jobs = daemon.client.status().unwrap().jobs;
    assert_eq!((jobs.done, jobs.cancelled, jobs.failed, jobs.queued), (1 + 32 + 64, 32, 0, 0));
}
