//! What the keys mean.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use super::state::Choice;
use super::{Message, POLL};

pub(super) enum Key {
    Choose(Choice),
    Redraw,
    Suspend,
    /// It closes the help, or else quits.
    Escape,
    Quit,
}

/// Keys are read until this is dropped.
pub(super) struct Keyboard {
    _listening: Arc<()>,
}

impl Keyboard {
    pub(super) fn listen(messenger: Sender<Message>) -> io::Result<Self> {
        let listening = Arc::new(());
        let owner = Arc::downgrade(&listening);
        // Never joined: after a hang-up, crossterm's read does not return.
        faultline_host::thread::spawn("keys", move || {
            while owner.strong_count() > 0 {
                let Some(key) = next_key().unwrap_or(Some(Key::Quit)) else { continue };
                let is_last = matches!(key, Key::Quit);
                if messenger.send(Message::Key(key)).is_err() || is_last {
                    break;
                }
            }
        })?;
        Ok(Self { _listening: listening })
    }
}

fn next_key() -> io::Result<Option<Key>> {
    Ok(if event::poll(POLL)? { meaning(&event::read()?) } else { None })
}

fn meaning(event: &Event) -> Option<Key> {
    let key = match event {
        Event::Key(key) => key,
        Event::Resize(..) => return Some(Key::Redraw),
        _ => return None,
    };
    Some(match (key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
        (true, KeyCode::Char('c')) | (false, KeyCode::Char('q' | 'Q')) => Key::Quit,
        (false, KeyCode::Esc) => Key::Escape,
        (true, KeyCode::Char('z')) => Key::Suspend,
        (true, KeyCode::Char('l')) => Key::Redraw,
        (false, KeyCode::Up | KeyCode::Char('k')) => Key::Choose(Choice::PreviousJob),
        (false, KeyCode::Down | KeyCode::Char('j')) => Key::Choose(Choice::NextJob),
        (false, KeyCode::Tab | KeyCode::BackTab) => Key::Choose(Choice::Page),
        (false, KeyCode::Char('?' | 'h') | KeyCode::F(1)) => Key::Choose(Choice::Help),
        (false, KeyCode::Char('z')) => Key::Choose(Choice::Zoom),
        (false, KeyCode::Char(' ')) => Key::Choose(Choice::Pause),
        _ => return None,
    })
}
