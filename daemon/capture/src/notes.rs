//! Completes the tool's notes with what only the files can tell: a binary's identity, and names for generated code.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use faultline_symbols::{Announcements, ElfFile};
use faultline_trace::Writer;
use faultline_trace::packed::{Note, NoteKind};

/// What the tool is told when it is compiled.
pub(crate) const SHARED: &[(&str, u64)] = &[
    ("NOTE_UNMAPPED", NoteKind::Unmapped as u64),
    ("NOTE_ANONYMOUS", NoteKind::Anonymous as u64),
    ("NOTE_FILE", NoteKind::File as u64),
    ("NOTE_CODE", NoteKind::Code as u64),
    ("NOTE_HEAP", NoteKind::Heap as u64),
    ("NOTE_STACK", NoteKind::Stack as u64),
    ("NOTE_THREAD_STACK", NoteKind::ThreadStack as u64),
    ("NOTE_ALLOCATED", NoteKind::Allocated as u64),
    ("NOTE_FREED", NoteKind::Freed as u64),
];

/// Reads a note as `tool/notes.c` writes it after its mark. Gives it with its file's inode, and the words after it.
pub(crate) fn parse(words: &[u64]) -> Option<(Note, u64, &[u64])> {
    let (&[kind, start, length, offset, inode, callers, name_bytes], words) = words.split_first_chunk()?;
    let (callers, words) = words.split_at_checked(callers as usize)?;
    let (name, words) = words.split_at_checked((name_bytes as usize).div_ceil(8))?;
    let note = Note {
        kind: *NoteKind::ALL.get(kind as usize)?,
        range: start..start.checked_add(length)?,
        offset,
        name: bytemuck::cast_slice(name)[..name_bytes as usize].to_vec(),
        identity: Vec::new(),
        callers: callers.to_vec(),
    };
    Some((note, inode, words))
}

pub(crate) struct Notes(Announcements);

impl Notes {
    /// For process `pid`, which has not started before now.
    pub(crate) fn new(pid: u32) -> Self {
        Self(Announcements::of(pid, SystemTime::now()))
    }

    pub(crate) fn write(&mut self, mut note: Note, inode: u64, writer: &mut Writer<impl Write>) -> io::Result<()> {
        if note.kind == NoteKind::Code {
            let path = Path::new(OsStr::from_bytes(&note.name));
            self.0.mapped(path);
            match ElfFile::open(path) {
                Some(elf) if path.metadata().is_ok_and(|found| found.ino() == inode) => {
                    note.identity = elf.identity().unwrap_or_default()
                }
                // It has been replaced already, or else it is no binary and holds generated code.
                Some(_) => {}
                None => note.kind = NoteKind::File,
            }
        }
        writer.note(note)
    }

    /// Writes the names that the runtime has announced since the last call.
    pub(crate) fn write_generated(&mut self, writer: &mut Writer<impl Write>) -> io::Result<()> {
        let note = |(range, name): (_, String)| Note {
            kind: NoteKind::Generated,
            range,
            name: name.into(),
            ..Note::default()
        };
        self.0.read_on().into_iter().map(note).try_for_each(|note| writer.note(note))
    }
}
