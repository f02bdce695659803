//! Planted work on a real thread, seen through each method. Work is measured in CPU time, so load does not matter.

use std::hint::black_box;
use std::time::Duration;

use faultline_account::Mode;
use faultline_host::own_cpu_ns;
use faultline_symbols::own_debug_info;

use super::{Access, Method, Options, Rules, Sampler, ThreadTally};

const RULES: &str = r#"
[[phase]]
name = "first"
functions = ["*::tests::first"]

[[phase]]
name = "second"
functions = ["*::tests::second"]

[[phase]]
name = "touch"
functions = ["*::tests::touch"]
"#;

fn for_cpu_ms(ms: u64, mut work: impl FnMut()) {
    let end = own_cpu_ns() + ms * 1_000_000;
    while own_cpu_ns() < end {
        work();
    }
}

#[inline(always)]
fn first() {
    for step in 0..20_000u64 {
        black_box(step);
    }
}

#[inline(never)]
fn second() {
    for step in 0..20_000u32 {
        black_box(step);
    }
}

#[inline(never)]
fn touch() {
    let mut pages = memmap2::MmapMut::map_anon(1 << 20).unwrap();
    for page in pages.chunks_mut(4096) {
        page[0] = 1;
    }
}

fn start(access: Access) -> (Sampler, u32) {
    let sampler = Sampler::for_threads(Options { access, rules: Rules::parse(RULES).unwrap(), ..Options::default() });
    let (sampler, tid) = (sampler.unwrap(), rustix::thread::gettid().as_raw_nonzero().get().cast_unsigned());
    sampler.add_thread(tid).unwrap();
    (sampler, tid)
}

fn planted(access: Access, method: Method) -> ThreadTally {
    let (sampler, tid) = start(access);
    for _ in 0..10 {
        for_cpu_ms(15, first);
        for_cpu_ms(5, second);
        for_cpu_ms(10, touch);
        std::thread::sleep(Duration::from_millis(5));
    }
    sampler.remove_thread(tid);
    let tally = sampler.tally();
    assert_eq!(tally.method, Some(method));
    assert_eq!(tally.remarks, [""; 0]);
    let thread = tally.threads[&tid].clone();
    let samples = |phase: &str| thread.phases.get(phase).copied().unwrap_or(0);
    assert!(samples("second") > 20 && samples("first") > samples("second") * 3 / 2, "{tally:?}");
    assert!(samples("first") < samples("second") * 6, "{tally:?}");
    if cfg!(target_arch = "x86_64") {
        assert!(samples("touch") < samples("second"), "faults passed for user time: {tally:?}");
    }
    thread
}

#[test]
fn the_timer_signal_tells_phases_and_faults_apart() {
    let thread = planted(Access::TimerOnly, Method::Timer);
    assert!(cfg!(not(target_arch = "x86_64")) || thread.kernel.unwrap() > thread.phases["second"], "{thread:?}");
    assert!(own_debug_info());
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_events_tell_phases_and_faults_apart() {
    let thread = planted(Access::Best, Method::Perf);
    assert!(thread.kernel.unwrap() > thread.phases["second"], "{thread:?}");
    assert_eq!(planted(Access::Unprivileged, Method::PerfUserOnly).kernel, None);
}

#[test]
fn a_late_feed_has_inline_frames_lines_and_callers() {
    let (sampler, _) = start(Access::TimerOnly);
    for_cpu_ms(20, second);
    let feed = sampler.feed();
    for_cpu_ms(50, first);
    drop(sampler);

    let batch = feed.take();
    assert!(batch.stacks.iter().all(|stack| stack.phase != "second"));
    let stack = batch.stacks.iter().find(|stack| stack.phase == "first" && stack.mode == Mode::User).unwrap();
    let rule = stack.rule.as_ref().unwrap();
    assert_eq!(rule.rule, "*::tests::first (rules file)");
    let frames: Vec<_> = stack.frames.iter().map(|&id| &batch.frames[id as usize]).collect();
    let matched = frames[rule.depth as usize];
    assert!(matched.inlined && matched.file.as_ref().unwrap().ends_with("stacks/tests.rs"), "{matched:?}");
    assert!(frames.iter().any(|frame| frame.function.contains("::for_cpu_ms<")), "{frames:#?}");
    assert!(feed.take().samples.is_empty());
}

#[test]
fn a_thread_that_does_not_exist_is_an_error() {
    let sampler = Sampler::for_threads(Options::default()).unwrap();
    assert!(sampler.add_thread(u32::MAX).unwrap_err().to_string().starts_with("cannot sample 4294967295: "));
    assert_eq!(sampler.tally().method, None);
}

#[test]
fn summing_a_thread_up_frees_its_entry_and_keeps_its_samples() {
    let (sampler, tid) = (Sampler::for_threads(Options::default()).unwrap(), faultline_process::tasks::own_tid());
    sampler.add_thread(tid).unwrap();
    for_cpu_ms(50, second);
    sampler.stop();
    let own = sampler.tally().threads.remove(&tid).unwrap();
    sampler.sum_up([tid].into_iter(), 0);
    assert!(!own.phases.is_empty());
    assert_eq!(sampler.tally().threads, [(0, own)].into());
}
