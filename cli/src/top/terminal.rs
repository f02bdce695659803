//! Takes the terminal over, and gives it back as it was.

use std::io::{self, Stdout};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode};
use ratatui::crossterm::{cursor, execute};
use ratatui::{Frame, Terminal};
use rustix::process::{Signal, kill_current_process_group};

static TAKEN: AtomicBool = AtomicBool::new(false);

/// The terminal in raw mode, on its alternate screen, until this is dropped or any thread panics.
pub(super) struct Screen(std::mem::ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>);

impl Screen {
    pub(super) fn open() -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            // The message would vanish with the alternate screen, so leave that first.
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                give_back();
                report(panic);
            }));
        });
        // A `Terminal` that is dropped after a hang-up panics while it reports that it cannot show the cursor.
        let screen = Self(std::mem::ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?));
        take()?;
        Ok(screen)
    }

    /// False once a panic has given the terminal back.
    pub(super) fn is_open(&self) -> bool {
        TAKEN.load(Ordering::SeqCst)
    }

    pub(super) fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.0.draw(draw).map(drop)
    }

    /// Makes the next drawing start from a blank screen.
    pub(super) fn clear(&mut self) -> io::Result<()> {
        self.0.clear()
    }

    /// Does what Ctrl-Z does outside raw mode, and returns when the shell lets this process go on.
    pub(super) fn suspend(&mut self) -> io::Result<()> {
        give_back();
        kill_current_process_group(Signal::TSTP)?;
        take()?;
        self.clear()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn take() -> io::Result<()> {
    enable_raw_mode()?;
    TAKEN.store(true, Ordering::SeqCst);
    execute!(io::stdout(), EnterAlternateScreen)
}

fn give_back() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        // These fail only when the terminal is gone.
        let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
        let _ = disable_raw_mode();
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const IN_TERMINAL: &str = "FAULTLINE_TEST_IN_TERMINAL";

    /// Runs itself again inside tmux, where another thread panics while the screen is open.
    #[test]
    #[ignore = "needs tmux"]
    fn a_panic_gives_the_terminal_back_before_its_message() {
        if std::env::var_os(IN_TERMINAL).is_some() {
            std::mem::forget(Screen::open().unwrap());
            std::thread::spawn(|| panic!("planted")).join().unwrap_err();
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let tmux = |arguments: &[&str]| {
            let output = Command::new("tmux").args(["-S", "tmux.sock"]).args(arguments).current_dir(&folder).output();
            String::from_utf8(output.unwrap().stdout).unwrap()
        };
        let script = format!(
            r#"before=$(stty -g); RUST_BACKTRACE=0 {IN_TERMINAL}=1 "$0" --ignored --nocapture a_panic_gives_the_terminal_back
            [ "$(stty -g)" = "$before" ] && echo restored; tmux wait-for -S over; read -r _"#
        );
        let this = std::env::current_exe().unwrap();
        tmux(&["-f", "/dev/null", "new-session", "-d", "sh", "-c", &script, this.to_str().unwrap()]);
        tmux(&["wait-for", "over"]);
        let screen = tmux(&["capture-pane", "-p", ";", "display-message", "-p", "alternate #{alternate_on}"]);
        tmux(&["kill-server"]);
        assert!(["\nplanted\n", "restored", "alternate 0"].iter().all(|part| screen.contains(part)), "{screen}");
    }
}
