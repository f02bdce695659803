//! `faultline top`: a screen that shows where the time is going.
//!
//! One thread looks at the target and another reads keys. Both send what they find to the main thread, which alone
//! changes the state and draws it. So neither a slow daemon nor a terminal that has gone away can hold up the end.

mod draw;
mod history;
mod hottest;
mod keys;
mod layout;
mod source;
mod state;
mod terminal;
#[cfg(test)]
mod tests;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use anyhow::{Context, Result};
use keys::{Key, Keyboard};
use signal_hook::consts::{SIGHUP, SIGQUIT};
use source::Source;
use state::{Choice, News, State};
use terminal::Screen;

use crate::interrupt;
use crate::output::{self, Usage};
use crate::target::TargetArgs;
use crate::values::interval;

const EXAMPLES: &str = "\
Examples:
  faultline top --socket faultline.sock      the daemon's jobs
  faultline top --thp none scatter.bin       replay a trace and watch it, without a daemon
  faultline top -- ./emulator guest.img      any program
  faultline top -p 4242                      one that is running";

/// How soon a signal is noticed.
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Milliseconds between updates
    #[arg(short = 'I', long, value_name = "MS", value_parser = interval, default_value = "500")]
    interval: Duration,

    #[command(flatten)]
    target: TargetArgs,
}

enum Message {
    News(Box<News>),
    Key(Key),
    /// The source has failed, and says why when it is joined.
    Failed,
}

pub(super) fn run(args: &Args) -> Result<ExitCode> {
    if !std::io::stdout().is_terminal() {
        return Err(Usage("top needs a terminal; for a file or a pipe, use: faultline stat -I 1000".into()).into());
    }
    let source = source::open(&args.target, args.interval)?;
    let mut state = source.state(output::colour());
    let (messenger, messages) = mpsc::channel();
    let (selector, selections) = mpsc::channel();
    for signal in [SIGHUP, SIGQUIT] {
        signal_hook::flag::register(signal, interrupt::flag()).context("cannot listen for signals")?;
    }
    interrupt::install()?;
    let screen = Screen::open().context("cannot take over the terminal")?;
    let keyboard = Keyboard::listen(messenger.clone())?;
    let looker = faultline_host::thread::spawn("look", move || {
        report(source, &messenger, &selections).inspect_err(|_| _ = messenger.send(Message::Failed))
    })?;
    let shown = show(screen, &mut state, &messages, &selector);
    drop((keyboard, selector));
    let source = looker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    shown.context("cannot draw on the terminal")?;
    source.conclude()
}

/// Passes on the source's news until the screen has gone.
fn report(
    mut source: Box<dyn Source>,
    messenger: &Sender<Message>,
    selections: &Receiver<u64>,
) -> Result<Box<dyn Source>> {
    loop {
        match selections.try_recv() {
            Ok(id) => source.select(id),
            Err(TryRecvError::Disconnected) => return Ok(source),
            Err(TryRecvError::Empty) => {
                if let Some(news) = source.news()? {
                    let _ = messenger.send(Message::News(Box::new(news)));
                }
            }
        }
    }
}

/// Keeps the screen up to date until it is time to go, and then gives the terminal back.
fn show(
    mut screen: Screen,
    state: &mut State,
    messages: &Receiver<Message>,
    selector: &Sender<u64>,
) -> std::io::Result<()> {
    let mut wanted = None;
    let mut is_stale = true;
    while screen.is_open() && !interrupt::requested() {
        if is_stale {
            screen.draw(|frame| {
                state.is_wide = layout::is_wide(frame.area());
                frame.render_widget(&*state, frame.area());
            })?;
        }
        is_stale = false;
        for message in messages.recv_timeout(POLL).into_iter().chain(messages.try_iter()) {
            is_stale = true;
            match message {
                Message::News(news) => state.learn(*news),
                Message::Key(Key::Choose(choice)) => state.choose(choice),
                Message::Key(Key::Redraw) => screen.clear()?,
                Message::Key(Key::Suspend) => screen.suspend()?,
                Message::Key(Key::Escape) if state.shows_help => state.choose(Choice::Help),
                Message::Key(Key::Quit | Key::Escape) | Message::Failed => return Ok(()),
            }
        }
        if let Some(id) = state.wanted().filter(|&id| Some(id) != wanted) {
            wanted = Some(id);
            // A source that has gone says so itself.
            let _ = selector.send(id);
        }
    }
    Ok(())
}
