//! The whale and region caches under real jobs.

use faultline_job::Spec;
use faultline_mapping::{CacheMode, Purpose};
use faultline_server::{Measure, Status, Submission};

use super::harness::{Daemon, Known, job};
use crate::common::{Scratch, eventually};

/// The calls of `mmap` and `munmap` for guest pages and tables.
fn guest_calls(status: &Status) -> [(u64, u64); 2] {
    [Purpose::Guest, Purpose::Table]
        .map(|purpose| status.syscalls_by_purpose[&purpose])
        .map(|calls| (calls.mmap.count, calls.munmap.count))
}

#[test]
fn a_hundred_like_jobs_reuse_the_first_ones_blocks() {
    let scratch = Scratch::new();
    // The age only keeps a stalled test machine from emptying the cache.
    let daemon = Daemon::start(&scratch, "--whale-age 10m");
    let trace = Known::new(&scratch, "touch.bin", "touch --size 3M --read-back");
    trace.assert_replays(&scratch, &daemon);
    let after_first = daemon.client.status().unwrap();
    for _ in 0..98 {
        let outcome = daemon.run(Submission { spec: Spec::default(), ..job(&scratch, "touch.bin") }).outcome.unwrap();
        assert_eq!(outcome.load_checksum.to_string(), trace.local["load_checksum"]);
    }
    trace.assert_replays(&scratch, &daemon);
    let status = daemon.client.status().unwrap();
    assert!(status.cache.whale.hit_rate().unwrap() >= 0.98, "{:?}", status.cache);
    assert_eq!(guest_calls(&status), guest_calls(&after_first));
    assert!(guest_calls(&status).iter().all(|&(mmap, _)| mmap > 0));

    let json = scratch.json("status --socket d.sock");
    for key in ["hits", "misses", "evictions", "bytes"] {
        assert!(json["cache"]["whale"][key].is_u64() && json["cache"]["region"][key].is_u64(), "{json}");
    }
    assert!(["mmap", "munmap", "madvise"].iter().all(|call| json["syscalls"][call]["count"].is_u64()), "{json}");
}

#[test]
fn no_job_sees_the_bytes_of_the_one_before() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "--whale-age 10m");
    let traces = [1, 2]
        .map(|seed| Known::new(&scratch, &format!("{seed}.bin"), &format!("scatter -n 20000 --size 4M --seed {seed}")));
    for cache in [CacheMode::Both, CacheMode::Whale, CacheMode::Region, CacheMode::Off] {
        for trace in &traces {
            let spec = Spec { cache, digest: true, ..Spec::default() };
            trace.assert_job(&daemon.run(Submission { spec, ..job(&scratch, &trace.name) }));
        }
    }
    let cache = daemon.client.status().unwrap().cache;
    assert!(cache.whale.hits > 0 && cache.region.hits > 0, "{cache:?}");
}

#[test]
fn an_idle_daemon_shrinks_back() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "--whale-age 100ms --region-age 100ms");
    let before = daemon.client.status().unwrap().memory.resident_bytes.unwrap();
    scratch.ok("gen touch --size 64M -o touch.bin");
    daemon.run(Submission { spec: Spec::default(), ..job(&scratch, "touch.bin") });
    let is_empty = |status: &Status| {
        status.cache.whale.bytes == 0 && status.cache.region.evictions == status.cache.whale.evictions
    };
    let idle = eventually("empty caches", || daemon.client.status().ok().filter(is_empty));
    assert!(idle.memory.peak_bytes >= 64 << 20 && idle.cache.region.bytes == 0, "{idle:?}");
    assert!(idle.memory.resident_bytes.unwrap() < before + (32 << 20), "{idle:?}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_the_probes_count_the_calls_that_the_daemon_does() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "--whale-age 10m");
    scratch.ok("gen touch --size 64M -o touch.bin");
    let measure = Some(Measure { probes: "ebpf".parse().unwrap(), ..Measure::default() });
    let calls_of = |cache| {
        let before = daemon.client.status().unwrap().syscalls;
        let spec = Spec { cache, ..Spec::default() };
        let ended = daemon.run(Submission { spec, measure: measure.clone(), ..job(&scratch, "touch.bin") });
        let (probed, after) = (ended.measurement.unwrap().syscalls, daemon.client.status().unwrap().syscalls);
        let own = [0, 1, 2].map(|call| after.named()[call].1.count - before.named()[call].1.count);
        ([probed.mmap, probed.munmap, probed.madvise].map(|calls| calls.count.unwrap()), own)
    };
    // The first job also loads and calibrates the probes, outside its account.
    calls_of(CacheMode::Both);
    let (warm, uncached) = (calls_of(CacheMode::Both), calls_of(CacheMode::Off));
    assert_eq!((warm.0, uncached.0), (warm.1, uncached.1));
    assert!(warm.0[0] < uncached.0[0], "{warm:?} {uncached:?}");
}
