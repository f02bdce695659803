//! A signal reaches a command once, however it is sent.

use std::os::unix::process::{CommandExt, ExitStatusExt};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::support::{Running, compile};
use crate::common::{Scratch, failed};

const SIGNALS: [Signal; 6] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

#[derive(Clone, Copy, Debug)]
enum To {
    Faultline,
    Group,
    /// One after the other, as systemd does it.
    EveryProcess,
}

fn pid(id: u32) -> Pid {
    Pid::from_raw(id.cast_signed()).unwrap()
}

fn start(scratch: &Scratch, arguments: &str) -> Running {
    if !scratch.path("signals").exists() {
        compile(scratch, "cc", "-O1 -o signals", "signals.c");
    }
    let mut command = scratch.command(&format!("{arguments} -- ./signals"));
    command.process_group(0);
    let mut run = Running::start(command);
    run.line_with("ready");
    run
}

fn each_arrives_once(scratch: &Scratch, arguments: &str, to: To) {
    let mut run = start(scratch, arguments);
    let family = faultline_process::tasks::family(run.pid());
    for signal in SIGNALS {
        match to {
            To::Faultline => run.signal(signal),
            To::Group => kill_process_group(pid(run.pid()), signal).unwrap(),
            // What is sent to all must be sent to the processes that there are at the time.
            To::EveryProcess if signal != Signal::TERM => continue,
            To::EveryProcess => family.iter().for_each(|(id, _)| kill_process(pid(*id), signal).unwrap()),
        }
        assert_eq!(run.line_with("got"), format!("got {}.", signal.as_raw()), "{arguments}, to {to:?}");
    }
    // Signals are passed on, and taken, in the order of their numbers. So any echo would come before this one.
    run.signal(Signal::WINCH);
    assert_eq!(run.line_with("got"), format!("got {}.", libc::SIGWINCH), "{arguments}, to {to:?}");
    run.signal(Signal::ALARM);
    let output = run.rest();
    failed(0, &output);
    assert!(output.stdout.starts_with(b"cleaned up\n"), "{arguments}, to {to:?}: {output:?}");
}

#[test]
fn under_stat_and_record() {
    let scratch = Scratch::new();
    for to in [To::Faultline, To::Group, To::EveryProcess] {
        each_arrives_once(&scratch, "stat --probes fallback --thp madvise", to);
    }
    each_arrives_once(&scratch, "record --probes fallback -o a.rec", To::Group);
}

#[test]
#[ignore = "needs valgrind"]
fn under_capture() {
    let scratch = Scratch::new();
    for to in [To::Faultline, To::Group] {
        each_arrives_once(&scratch, "capture -o a.flt", to);
    }
}

#[test]
fn a_second_request_to_stop_reaches_the_command_and_then_ends_faultline() {
    let scratch = Scratch::new();
    let mut run = start(&scratch, "stat --probes fallback");
    for _ in 0..2 {
        std::thread::sleep(faultline_process::SIGNAL_ECHO);
        run.signal(Signal::TERM);
        run.line_with("got 15.");
    }
    crate::common::eventually("faultline's end", || (!run.is_running()).then_some(()));
    kill_process_group(pid(run.pid()), Signal::ALARM).unwrap();
    assert_eq!(run.rest().status.signal(), Some(libc::SIGTERM));
}
