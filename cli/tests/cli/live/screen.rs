//! `top` in a real terminal.

use std::io::Write;
use std::process::Command;

use faultline_server::JobState;
use rustix::process::{Pid, Signal, kill_process};

use super::in_daemon::open_job;
use super::support::long_trace;
use crate::common::{BINARY, Scratch, eventually, succeeded};
use crate::daemon::harness::Daemon;

/// A tmux server of the test's own, with `top` in its one pane.
struct Pane<'a>(&'a Scratch);

impl<'a> Pane<'a> {
    fn open(scratch: &'a Scratch, arguments: &str) -> Self {
        let script = format!(
            "unset FAULTLINE_SOCKET; before=$(stty -g)
            sh -c 'echo $$ >top.pid; exec \"$@\"' - \"$1\" top --probes fallback -I 50 {arguments}
            status=$?; [ \"$(stty -g)\" = \"$before\" ] && echo \"restored, status $status.\"; read -r _"
        );
        scratch.write("pane.sh", script);
        let pane = Self(scratch);
        pane.tmux(&["-f", "/dev/null", "new-session", "-d", "-x", "120", "-y", "70", "sh", "pane.sh", BINARY]);
        pane
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-S", "tmux.sock"]).args(arguments).current_dir(self.0.dir());
        command
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        succeeded(&self.command(arguments).output().unwrap())
    }

    #[track_caller]
    fn shows(&self, text: &str) -> String {
        eventually(text, || Some(self.tmux(&["capture-pane", "-p"])).filter(|screen| screen.contains(text)))
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(std::fs::read_to_string(self.0.path("top.pid")).unwrap().trim().parse().unwrap()).unwrap()
    }

    /// Waits until `top` has gone with `status` and left the terminal as it found it, and gives the screen.
    #[track_caller]
    fn is_restored(&self, status: i32) -> String {
        let screen = self.shows("restored, status");
        assert!(screen.contains(&format!("status {status}.")), "{screen}");
        assert_eq!(self.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
        screen
    }
}

impl Drop for Pane<'_> {
    fn drop(&mut self) {
        let _ = self.command(&["kill-server"]).output();
    }
}

#[test]
#[ignore = "needs tmux"]
fn a_replay_stays_on_the_screen_and_its_account_is_printed_afterwards() {
    let scratch = Scratch::new();
    long_trace(&scratch);
    let pane = Pane::open(&scratch, "long.bin");
    pane.shows(" done ");
    pane.shows("Account over time");
    pane.tmux(&["send-keys", "q"]);
    assert!(pane.is_restored(0).contains("long.bin  200 k accesses"));
}

#[test]
#[ignore = "needs tmux"]
fn quitting_stops_what_top_started_and_is_no_failure() {
    let scratch = Scratch::new();
    let pane = Pane::open(&scratch, "-- sleep 600");
    pane.shows("q stop");
    pane.tmux(&["send-keys", "q"]);
    assert!(pane.is_restored(0).contains("sleep was ended by SIGTERM"));
}

#[test]
#[ignore = "needs tmux"]
fn a_failed_replay_gives_the_terminal_back_and_says_why() {
    let scratch = Scratch::new();
    let trace = long_trace(&scratch);
    scratch.write("cut.bin", &trace[..trace.len() - 1]);
    assert!(Pane::open(&scratch, "cut.bin").is_restored(1).contains("faultline: cut.bin"));
}

#[test]
#[ignore = "needs tmux"]
fn a_signal_gives_the_terminal_back_with_the_commands_output() {
    for (signal, name) in [(Signal::TERM, "SIGTERM"), (Signal::HUP, "SIGHUP")] {
        let scratch = Scratch::new();
        let pane = Pane::open(&scratch, "-- sh -c 'expr 6000 + 7; touch spoken; exec sleep 600'");
        eventually("the command's output", || scratch.path("spoken").exists().then_some(()));
        assert!(!pane.shows("q stop").lines().any(|line| line.starts_with("6007")));
        kill_process(pane.pid(), signal).unwrap();
        let screen = pane.is_restored(128 + signal.as_raw());
        assert!(screen.starts_with("6007\n") && screen.contains(&format!("sh was ended by {name}")), "{screen}");
    }
}

#[test]
#[ignore = "needs tmux"]
fn a_daemons_job_is_attached_to_and_left_running() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "");
    let pane = Pane::open(&scratch, "--socket d.sock");
    pane.shows("No jobs yet");
    let (id, mut writer) = open_job(&scratch, &daemon, "");
    writer.write_all(&long_trace(&scratch)).unwrap();
    for text in ["standard input", "Account over time", "blocked", "Functions", "Cache hits whale"] {
        pane.shows(text);
    }
    pane.tmux(&["send-keys", "C-c"]);
    pane.is_restored(0);
    eventually("the probes to detach", || (daemon.client.status().unwrap().attachments == 0).then_some(()));
    assert_eq!(daemon.client.job(id).unwrap().state, JobState::Running);
}
