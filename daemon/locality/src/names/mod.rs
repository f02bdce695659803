//! Follows a trace's notes, and names its instructions and objects.

mod binary;

use std::collections::BTreeMap;
use std::ops::Range;

use faultline_account::rules::Rules;
use faultline_account::{Frame, Source};
use faultline_trace::Format;
use faultline_trace::packed::{Note, NoteKind};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

pub use self::binary::GuestElf;
use self::binary::{Binary, file_name};
use crate::event::{NO_SITE, Site};
use crate::models::{Change, Owner};
use crate::{CodeLocation, ObjectKind};

/// Small blocks, and what an allocator does to a large one before it returns it.
const OTHER_HEAP: &str = "other heap";

/// An instruction, in terms that outlast its mapping.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    /// A binary's number, and the address as it counts.
    InBinary(u32, u64),
    /// The address, and the number of its name.
    Generated(u64, u32),
    Unknown(u64),
}

/// What an object is called.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Label {
    pub(crate) name: String,
    pub(crate) kind: ObjectKind,
    pub(crate) allocated_at: Option<CodeLocation>,
}

/// What is known of an instruction.
pub(crate) struct Located {
    /// The function that the compiler emitted.
    pub(crate) function: CodeLocation,
    /// The innermost function that is the program's own, with the line and the address.
    pub(crate) instruction: CodeLocation,
}

#[derive(Default)]
pub(crate) struct Names {
    binaries: Vec<Binary>,
    /// The binary and the bias of the code that is mapped now.
    code: RangeMap<u64, (u32, u64)>,
    generated: RangeMap<u64, u32>,
    generated_names: Vec<String>,
    /// It changes when an address may have come to mean other code.
    epoch: u32,
    site_at: FxHashMap<u64, (Site, u32)>,
    /// By site, less one.
    places: Vec<Place>,
    /// The sites that a runtime may yet name, as some do at their exit.
    unnamed: BTreeMap<u64, Site>,
    labels: Vec<Label>,
    owners: FxHashMap<Label, Owner>,
    owner_of_stack: FxHashMap<(bool, Vec<Place>), Owner>,
    has_notes: bool,
}

impl Names {
    /// How many sites there are, with [`NO_SITE`].
    pub(crate) fn sites(&self) -> usize {
        self.places.len() + 1
    }

    /// The site of the instruction that is at `address` now.
    #[inline]
    pub(crate) fn site(&mut self, address: u64) -> Site {
        match self.site_at.get(&address) {
            Some(&(site, epoch)) if epoch == self.epoch => site,
            known => self.find_site(address, known.map(|known| known.0)),
        }
    }

    fn find_site(&mut self, address: u64, former: Option<Site>) -> Site {
        let place = self.place(address);
        let site = former.filter(|&site| self.places[site as usize - 1] == place).unwrap_or_else(|| {
            self.places.push(place);
            self.places.len() as Site
        });
        if self.has_notes && place == Place::Unknown(address) {
            self.unnamed.insert(address, site);
        }
        self.site_at.insert(address, (site, self.epoch));
        site
    }

    fn place(&self, address: u64) -> Place {
        match (self.generated.get(&address), self.code.get(&address)) {
            (_, Some(&(binary, bias))) => Place::InBinary(binary, address.wrapping_sub(bias)),
            (Some(&name), _) => Place::Generated(address, name),
            _ => Place::Unknown(address),
        }
    }

    /// Takes in the file of a guest whose trace has `format`.
    pub(crate) fn add_guest(&mut self, elf: &GuestElf, format: Format) -> Option<Change> {
        let (binary, bias) = Binary::of_guest(elf, format);
        self.binaries.push(binary);
        let (range, loaded) = self.binaries.last()?.loaded(self.binaries.len() as u32 - 1, bias)?;
        self.code.insert(range.clone(), (loaded.binary, bias));
        Some(Change::Load(range, loaded))
    }

    /// Takes in a note, and tells `change` what it does to the objects.
    pub(crate) fn follow(&mut self, note: &Note, mut change: impl FnMut(Change)) {
        let range = note.range.clone();
        if range.is_empty() {
            return;
        }
        self.has_notes = true;
        let mut plain = |name: &str, kind| self.owner(Label { name: name.to_owned(), kind, allocated_at: None });
        let owner = match note.kind {
            NoteKind::Generated => return self.name_generated(range, &note.name),
            NoteKind::Allocated => return change(Change::Allocate(range, self.owner_by_callers(note))),
            NoteKind::Freed => return change(Change::Free(range)),
            NoteKind::Unmapped => None,
            NoteKind::Heap => Some(plain(OTHER_HEAP, ObjectKind::Heap)),
            NoteKind::Stack => Some(plain("stack", ObjectKind::Stack)),
            NoteKind::ThreadStack => Some(plain("stacks of other threads", ObjectKind::Stack)),
            NoteKind::File | NoteKind::Code => Some(plain(&file_name(&note.name), ObjectKind::Mapping)),
            NoteKind::Anonymous => Some(self.owner_by_callers(note)),
        };
        if self.code.overlaps(&range) {
            self.code.remove(range.clone());
            self.epoch = self.epoch.wrapping_add(1);
        }
        change(owner.map_or(Change::Unmap(range.clone()), |owner| Change::Map(range, owner)));
        if note.kind == NoteKind::Code {
            self.map_code(note).into_iter().for_each(change);
        }
    }

    fn map_code(&mut self, note: &Note) -> Option<Change> {
        let number = self.binaries.iter().position(|binary| binary.is_of(note)).unwrap_or_else(|| {
            self.binaries.push(Binary::of_note(note));
            self.binaries.len() - 1
        });
        let binary = &self.binaries[number];
        let bias = binary.bias(note);
        self.code
            .insert(note.range.clone(), (number as u32, bias.unwrap_or(note.range.start.wrapping_sub(note.offset))));
        self.epoch = self.epoch.wrapping_add(1);
        binary.loaded(number as u32, bias?).map(|(range, loaded)| Change::Load(range, loaded))
    }

    fn name_generated(&mut self, range: Range<u64>, name: &[u8]) {
        let number = self.generated_names.len() as u32;
        self.generated_names.push(String::from_utf8_lossy(name).into_owned());
        for (address, site) in self.unnamed.extract_if(range.clone(), |_, _| true) {
            self.places[site as usize - 1] = Place::Generated(address, number);
        }
        self.generated.insert(range, number);
        self.epoch = self.epoch.wrapping_add(1);
    }

    fn owner(&mut self, label: Label) -> Owner {
        *self.owners.entry(label).or_insert_with_key(|label| {
            self.labels.push(label.clone());
            self.labels.len() as Owner - 1
        })
    }

    /// Names a heap block or an anonymous mapping after the innermost of its callers that is the program's own.
    fn owner_by_callers(&mut self, note: &Note) -> Owner {
        let is_block = note.kind == NoteKind::Allocated;
        let key = (is_block, note.callers.iter().map(|&address| self.place(address)).collect::<Vec<_>>());
        if let Some(&owner) = self.owner_of_stack.get(&key) {
            return owner;
        }
        let frames: Vec<_> = key.1.iter().flat_map(|&place| self.frames(place)).collect();
        let rules = Rules::default();
        let site = Rules::site(&frames.iter().map(|frame| rules.matches(&frame.0, false)).collect::<Vec<_>>());
        let (noun, kind) = if is_block { ("heap", ObjectKind::Heap) } else { ("mapping", ObjectKind::Mapping) };
        let label = match site {
            Some(site) if is_block || site.source != Source::Allocator => {
                let mut at = frames[site.depth as usize].1.clone();
                at.address = at.address.filter(|_| !at.is_named());
                Label { name: format!("{noun} from {at}"), kind, allocated_at: Some(at) }
            }
            Some(_) => Label { name: OTHER_HEAP.to_owned(), kind: ObjectKind::Heap, allocated_at: None },
            None => Label { name: "small anonymous mappings".to_owned(), kind, allocated_at: None },
        };
        let owner = self.owner(label);
        self.owner_of_stack.insert(key, owner);
        owner
    }

    /// The function at `place` and those that it was inlined into, innermost first. There is at least one.
    fn frames(&self, place: Place) -> Vec<(Frame, CodeLocation)> {
        let (frames, address) = match place {
            Place::InBinary(binary, address) => (self.binaries[binary as usize].frames(address), address),
            Place::Generated(address, name) => {
                (vec![faultline_symbols::generated_frame(&self.generated_names[name as usize])], address)
            }
            Place::Unknown(address) => (vec![unknown_frame()], address),
        };
        let locate = |frame: Frame| {
            let at = CodeLocation {
                function: frame.function.clone(),
                file: frame.file.clone(),
                line: frame.line,
                binary: Some(frame.binary.clone()).filter(|name| !name.is_empty()),
                address: Some(address),
            };
            (frame, at)
        };
        frames.into_iter().map(locate).collect()
    }

    pub(crate) fn locate(&self, site: Site) -> Located {
        if site == NO_SITE {
            let unknown = CodeLocation { function: unknown_frame().function, ..CodeLocation::default() };
            return Located { function: unknown.clone(), instruction: unknown };
        }
        let mut frames = self.frames(self.places[site as usize - 1]);
        let emitted = frames.pop().unwrap_or_default().1;
        let own = frames.into_iter().find(|frame| !frame.0.is_standard_helper());
        let function = CodeLocation { line: None, address: None, ..emitted.clone() };
        Located { function, instruction: own.map_or(emitted, |frame| frame.1) }
    }

    /// Whether the trace or the user has said anything of its code.
    pub(crate) fn knows_code(&self) -> bool {
        self.places.iter().any(|place| !matches!(place, Place::Unknown(_)))
    }

    pub(crate) fn label(&self, owner: Owner) -> Label {
        self.labels[owner as usize].clone()
    }

    /// The label and the size of a binary's symbol or section.
    pub(crate) fn part(&self, binary: u32, part: u32) -> (Label, u64) {
        self.binaries[binary as usize].part(part)
    }

    /// Why names are missing, in a trace that has `fetches`.
    pub(crate) fn remarks(&self, fetches: u64) -> Vec<String> {
        let mut has_run = vec![false; self.binaries.len()];
        for place in &self.places {
            if let Place::InBinary(binary, _) = *place {
                has_run[binary as usize] = true;
            }
        }
        self.binaries.iter().zip(has_run).filter_map(|(binary, has_run)| binary.remark(has_run, fetches)).collect()
    }
}

fn unknown_frame() -> Frame {
    Frame { function: "[unknown]".to_owned(), ..Default::default() }
}
