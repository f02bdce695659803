//! What keeps sampled code from being named in full, and how to mend it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::binary::{Binary, Place};
use crate::symbols::Detail;

/// A gap is worth a remark when it touches one sample in this many.
pub const NOTABLE: u64 = 10;
/// Past this many, further binaries get no remark.
const MOST_GAPS: usize = 4096;

/// Counts the samples that fell in code with missing names.
#[derive(Default)]
pub struct Gaps {
    samples: u64,
    by_remark: BTreeMap<String, u64>,
    /// Samples in generated code without a name. It may get one for as long as its process lives.
    unnamed: HashMap<u64, (Arc<Binary>, u64)>,
    /// Whether the rules name phases, which such code misses.
    has_phases: bool,
    has_seen_rust: bool,
}

impl Gaps {
    /// `has_phases` says whether the rules name any.
    pub fn new(has_phases: bool) -> Self {
        Self { has_phases, ..Self::default() }
    }

    /// Counts `samples` that fell at `place`.
    pub fn add(&mut self, place: Option<&Place>, samples: u64) {
        self.samples += samples;
        self.has_seen_rust |= place.is_some_and(|place| place.binary.is_rust());
        match place {
            Some(Place { binary, address }) if let Some(jit) = binary.jit() => {
                if jit.symbol(*address as u32).is_none() {
                    self.unnamed.entry(binary.id).or_insert_with(|| (binary.clone(), 0)).1 += samples;
                }
            }
            _ => self.note(gap(place.map(|place| &*place.binary)), samples),
        }
    }

    /// The compiler's flag that keeps frame pointers, for the language that the samples fell in.
    pub fn frame_pointer_flag(&self) -> &'static str {
        if self.has_seen_rust { "RUSTFLAGS=\"-C force-frame-pointers=yes\"" } else { "-fno-omit-frame-pointer" }
    }

    fn note(&mut self, remark: Option<String>, samples: u64) {
        if let Some(remark) =
            remark.filter(|remark| self.by_remark.len() < MOST_GAPS || self.by_remark.contains_key(remark))
        {
            *self.by_remark.entry(remark).or_default() += samples;
        }
    }

    /// A remark for each gap that touches a notable share of the samples.
    pub fn remarks(&mut self) -> Vec<String> {
        let ended = self.unnamed.extract_if(|_, (binary, _)| binary.jit().is_none_or(|jit| jit.has_ended()));
        for (binary, samples) in ended.map(|(_, ended)| ended).collect::<Vec<_>>() {
            self.note(self.generated_gap(&binary), samples);
        }
        let mut all = self.by_remark.clone();
        for (binary, samples) in self.unnamed.values() {
            self.generated_gap(binary).into_iter().for_each(|remark| *all.entry(remark).or_default() += samples);
        }
        all.into_iter().filter(|&(_, count)| count * NOTABLE >= self.samples && count > 1).map(|(gap, _)| gap).collect()
    }

    fn generated_gap(&self, binary: &Binary) -> Option<String> {
        const LATE: &str = "generated code got its names only after it ran, so the rules did not see them; record it, \
                            and give the rules to `report --rules`";
        const PAST_LIMIT: &str = "some generated code has no name because the runtime's map is past faultline's limits \
                                  for a process: 64 MiB of names, 1 MiB for one, and 65,536 addresses that wait for one";
        let jit = binary.jit()?;
        if jit.is_past_limit() {
            Some(PAST_LIMIT.to_owned())
        } else if jit.has_names() {
            self.has_phases.then(|| LATE.to_owned())
        } else {
            Some(format!("generated code has no names; to get them, {}", jit.advice))
        }
    }
}

/// What is missing to name the code of `binary` in full.
fn gap(binary: Option<&Binary>) -> Option<String> {
    let Some(binary) = binary else {
        return Some("some samples fell in code whose mapping is unknown; they count as user_other".to_owned());
    };
    let (name, symbols) = (&binary.name, binary.symbols());
    let build =
        if binary.is_rust() { "build it with debug = \"limited\" under [profile.release]" } else { "build it with -g" };
    let remedy = if symbols.is_some_and(|symbols| symbols.lacks_client) {
        "install debuginfod-find, so that DEBUGINFOD_URLS is used"
    } else {
        "install its debug package, set DEBUGINFOD_URLS"
    };
    match symbols.map_or(Detail::Nothing, |symbols| symbols.detail) {
        Detail::DebugInfo => None,
        _ if !binary.is_file() || binary.is_runtime() => None,
        Detail::Nothing => Some(format!(
            "{name} could not be read, or changed before it was, so its functions have no names and no phases"
        )),
        Detail::Stripped => {
            Some(format!("{name} is stripped, so its functions have no names and no phases; {remedy}, or {build}"))
        }
        Detail::Names => Some(format!(
            "{name} has no debug info, so inlined code takes the phase of its caller and has no lines; {build}"
        )),
    }
}
