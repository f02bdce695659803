//! Inline frames and source lines, from DWARF in a binary and in the files that were split off it.

use std::collections::HashMap;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{AttributeValue, Dwarf, DwarfPackage, RunTimeEndian, SectionId, UnitOffset, UnitRef};
use object::Object;

use crate::debug_files::{Origin, path_of};
use crate::demangle;
use crate::image::Image;
use crate::symbols::Symbol;

type Reader = gimli::EndianArcSlice<RunTimeEndian>;

/// Parses each compilation unit when an address in it is first asked for.
pub(crate) struct DebugInfo {
    context: Context<Reader>,
    /// The binary's `.dwp` file.
    package: Option<DwarfPackage<Reader>>,
    binary: Origin,
    /// By symbol.
    names: HashMap<String, String>,
}

impl DebugInfo {
    /// `image` has the debug info of `binary`, and was found at `origin`.
    pub(crate) fn load(image: &Image, origin: &Origin, binary: &Origin) -> Option<Self> {
        let mut dwarf = with_sections(image, name_if_needed, |section| Dwarf::load(section).ok())?;
        let link = image.parse(|elf| elf.gnu_debugaltlink().ok()?.map(|(path, id)| (path.to_vec(), id.to_vec())));
        if let Some(shared) = link.and_then(|(path, build_id)| origin.shared_file(&path, &build_id)) {
            with_sections(&shared, name_if_needed, |section| dwarf.load_sup(section).ok());
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        // Units are looked up in it by their ids, so a stale one gives nothing.
        let package = binary.images(vec![binary.path.with_added_extension("dwp")]).find_map(|(image, _)| {
            with_sections(&image, SectionId::dwo_name, |section| DwarfPackage::load(section, empty()).ok())
        });
        Some(Self { context: Context::from_dwarf(dwarf).ok()?, package, binary: binary.clone(), names: HashMap::new() })
    }

    /// The function at `address` and those that it was inlined into, innermost first. One that the debug info does
    /// not name has an empty name.
    pub(crate) fn find(&mut self, address: u64) -> Vec<Symbol> {
        let mut lookup = self.context.find_frames(address);
        let frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames,
                LookupResult::Load { load, continuation } => lookup = continuation.resume(self.split_unit(&load)),
            }
        };
        let mut found = Vec::new();
        let Ok(mut frames) = frames else { return found };
        while let Ok(Some(frame)) = frames.next() {
            let symbol = frame.function.as_ref().and_then(|function| function.raw_name().ok()).unwrap_or_default();
            let name = || {
                // Such a symbol has only a hash where the source's name has the type arguments.
                let in_source = demangle::rust_hash(&symbol).and_then(|_| {
                    source_name(self.context.find_dwarf_and_unit(address).skip_all_loads()?, frame.dw_die_offset?, 0)
                });
                demangle::with_arguments(demangle::demangle(&symbol), &in_source.unwrap_or_default())
            };
            let function = self.names.entry(symbol.to_string()).or_insert_with(name).clone();
            let (file, line) = frame.location.map_or((None, None), |at| (at.file.map(str::to_owned), at.line));
            found.push(Symbol { function, file, line: line.filter(|&line| line > 0) });
        }
        found
    }

    /// A unit that `-gsplit-dwarf` left in the package or in a `.dwo` file.
    fn split_unit(&self, wanted: &SplitDwarfLoad<Reader>) -> Option<Arc<Dwarf<Reader>>> {
        let packaged = self.package.as_ref().and_then(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?);
        let loose = || {
            let name = path_of(wanted.path.as_ref()?);
            let built_in = path_of(wanted.comp_dir.as_deref().unwrap_or_default());
            self.binary.images(vec![built_in.join(&name), self.binary.folder().join(&name)]).find_map(|(image, _)| {
                let mut dwarf = with_sections(&image, SectionId::dwo_name, |section| Dwarf::load(section).ok())?;
                let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
                dwarf.make_dwo(&wanted.parent);
                (id == Some(wanted.dwo_id)).then_some(dwarf)
            })
        };
        packaged.or_else(loose).map(Arc::new)
    }
}

fn empty() -> Reader {
    Reader::new(Arc::default(), RunTimeEndian::default())
}

/// `None` for the large sections that only a debugger needs.
fn name_if_needed(id: SectionId) -> Option<&'static str> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
    (!matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes)).then(|| id.name())
}

/// What `load` makes of the sections of `image`. Those that have no `name` are left empty.
fn with_sections<T>(
    image: &Image,
    name: fn(SectionId) -> Option<&'static str>,
    load: impl FnOnce(&dyn Fn(SectionId) -> gimli::Result<Reader>) -> Option<T>,
) -> Option<T> {
    image.parse(|elf| {
        let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        load(&|id| {
            let bytes = name(id).and_then(|name| image.section(elf, name));
            Ok(bytes.map_or_else(empty, |bytes| Reader::new(bytes, endian)))
        })
    })
}

/// The `DW_AT_name` of a function, which may stand in the entry that this one is an instance or the definition of.
fn source_name(unit: UnitRef<'_, Reader>, offset: UnitOffset, depth: u32) -> Option<String> {
    let entry = unit.entry(offset).ok().filter(|_| depth < 4)?;
    let value = |name| entry.attr_value(name).ok().flatten();
    if let Some(name) = value(gimli::DW_AT_name) {
        return Some(String::from_utf8_lossy(&unit.attr_string(name).ok()?).into_owned());
    }
    match value(gimli::DW_AT_abstract_origin).or_else(|| value(gimli::DW_AT_specification))? {
        AttributeValue::UnitRef(offset) => source_name(unit, offset, depth + 1),
        AttributeValue::DebugInfoRef(offset) => {
            let mut units = unit.dwarf.units();
            let (offset, header) = std::iter::from_fn(|| units.next().ok()?)
                .find_map(|header| Some((offset.to_unit_offset(&header)?, header)))?;
            source_name(unit.dwarf.unit(header).ok()?.unit_ref(unit.dwarf), offset, depth + 1)
        }
        _ => None,
    }
}
